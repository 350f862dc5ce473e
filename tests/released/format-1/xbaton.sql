BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('1');
CREATE TABLE firings (
	schedule VARCHAR(63) NOT NULL, 
	slot_ns BIGINT NOT NULL, 
	session_id VARCHAR(100), 
	skipped TEXT, 
	PRIMARY KEY (schedule, slot_ns)
);
INSERT INTO "firings" VALUES('hourly',1798191555850091002,'20261225-093915-ujqan',NULL);
CREATE TABLE labels (
	session_id VARCHAR(100) NOT NULL, 
	name VARCHAR(63) NOT NULL, 
	value VARCHAR(256) NOT NULL, 
	PRIMARY KEY (session_id, name), 
	FOREIGN KEY(session_id) REFERENCES sessions (id) ON DELETE CASCADE
);
INSERT INTO "labels" VALUES('20261225-093915-ujqan','run','7');
CREATE TABLE schedules (
	name VARCHAR(63) NOT NULL, 
	fingerprint TEXT NOT NULL, 
	settled_ns BIGINT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "schedules" VALUES('hourly','3600000 None UTC (0, 9223372036854775807)',1798191555850091002);
CREATE TABLE sessions (
	id VARCHAR(100) NOT NULL, 
	state VARCHAR(20) NOT NULL, 
	group_name VARCHAR(63), 
	schedule VARCHAR(63), 
	pinned BOOLEAN NOT NULL, 
	size_bytes BIGINT NOT NULL, 
	closed_ns BIGINT, 
	idempotency_key VARCHAR(64), 
	request_digest VARCHAR(64), 
	manifest TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "sessions" VALUES('20261225-093915-ujqan','partial','train','hourly',1,2819,1798191556298609779,NULL,NULL,'{"format":1,"id":"20261225-093915-ujqan","state":"partial","options":{"profiler_options":{"include_dataset_ops":false,"host_tracer_level":2,"device_tracer_level":1,"python_tracer_level":0,"version":1,"device_type":"UNSPECIFIED","enable_hlo_proto":true,"start_timestamp_ns":0,"duration_ms":200,"repository_path":"traces","trace_options":{"host_traceme_filter_mask":0},"advanced_configuration":{},"raise_error_on_start_failure":false,"session_id":"","override_hostname":"","enable_multipass":false},"service_addresses":["127.0.0.1:39583","127.0.0.1:45767","127.0.0.1:39323"],"session_creation_timestamp_ns":1798191555850091002,"max_session_duration_ms":600200,"delay_ms":0},"merged":["plugins/profile/20261225-093915-ujqan-merged/merged.xplane.pb"],"errors":[],"warnings":[],"notes":[],"start_ns":1798191555998609779,"stop_ns":1798191556198609779,"origin_ns":1798191555996609779,"created_ns":1798191555850091002,"group":"train","schedule":"hourly","labels":{"run":"7"},"requested_by":null,"pinned":false,"location":null,"policy":{"wait_ms":0,"min_hosts":0,"expected_sources":0,"trust_clocks":false,"cap_ms":600000,"merge":true,"merge_only":[],"verify":false},"hosts":[{"address":"127.0.0.1:39583","name":"w0","status":"ok","errors":[],"warnings":[],"clock_offset_ns":-5049,"clock_bound_ns":195384,"sources":[{"name":"w0","rank":null,"status":"ok","errors":[],"warnings":[],"file":"plugins/profile/20261225-093915-ujqan/w0.xplane.pb","kind":"profiler","key":"127.0.0.1:44491","size_bytes":1079,"planes":2,"devices":0,"start_ns":1798191555998707418,"stop_ns":1798191556199040238,"own_clock_bound_ns":0}],"kind":"agent","clock_before":{"low_ns":-148166,"high_ns":129023,"taken_ns":1798191555894077242},"clock_after":{"low_ns":-156408,"high_ns":146310,"taken_ns":1798191556223672367},"holds_more":false},{"address":"127.0.0.1:45767","name":"w1","status":"ok","errors":[],"warnings":["9 events dropped"],"clock_offset_ns":-8131,"clock_bound_ns":476197,"sources":[{"name":"w1","rank":null,"status":"ok","errors":[],"warnings":["9 events dropped"],"file":"plugins/profile/20261225-093915-ujqan/w1.xplane.pb","kind":"profiler","key":"server","size_bytes":294,"planes":1,"devices":0,"start_ns":1798191555998827269,"stop_ns":1798191556199819296,"own_clock_bound_ns":0}],"kind":"server","clock_before":{"low_ns":-396554,"high_ns":380292,"taken_ns":1798191555886628325},"clock_after":{"low_ns":-468796,"high_ns":460339,"taken_ns":1798191556214063018},"holds_more":false},{"address":"127.0.0.1:39323","name":"127.0.0.1:39323","status":"unreachable","errors":["cannot connect (connection refused); check the address and that an agent or a profiler server runs there, or give it time with --wait"],"warnings":[],"clock_offset_ns":null,"clock_bound_ns":null,"sources":[],"kind":null,"clock_before":null,"clock_after":null,"holds_more":false}]}');
CREATE INDEX ix_sessions_closed_ns ON sessions (closed_ns);
CREATE UNIQUE INDEX ix_sessions_idempotency_key ON sessions (idempotency_key);
CREATE INDEX ix_sessions_group_name ON sessions (group_name);
CREATE INDEX ix_sessions_schedule ON sessions (schedule);
CREATE INDEX ix_sessions_state ON sessions (state);
CREATE INDEX ix_labels_name_value ON labels (name, value);
COMMIT;
