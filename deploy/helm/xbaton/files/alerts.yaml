# Alert rules for Prometheus 2.42 or later. docs/monitoring.md explains each.
#
# Scrape every replica with honor_labels, or `namespace` and `pod` may name the daemon's own pod.
# Each rule drops the labels of the replica, so an alert stays the same one when its group moves to
# another, and keep_firing_for covers the moment in which neither reports it. `job` is Prometheus's
# scrape job, which keeps two installations apart.
groups:
  - name: xbaton-jobs
    rules:
      - alert: XbatonJobHung
        # The second half fires for a hang that no diagnosis has pinned on anyone.
        expr: |
          group by (job, group, namespace, pod, node) (xbaton_group_fault{kind="hang"})
          or on (job, group)
          group by (job, group) (xbaton_group_hangs == 1)
        for: 2m
        keep_firing_for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.group }} hangs."
          description: &whose-fault >-
            {{ if $labels.pod }}The diagnosis blames pod {{ $labels.namespace }}/{{ $labels.pod }}
            {{- with $labels.node }} on node {{ . }}{{ end }}.
            {{- else if $labels.node }}The diagnosis blames node {{ $labels.node }}.
            {{- else }}No pod or node is blamed.{{ end }}
            See `xbaton sessions list --group {{ $labels.group }}`.

      - alert: XbatonJobDied
        expr: group by (job, group, namespace, pod, node) (xbaton_group_fault{kind="died"})
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A process of {{ $labels.group }} died."
          description: *whose-fault

      - alert: XbatonJobSlow
        expr: |
          group by (job, group, kind, namespace, pod, node) (
            xbaton_group_fault{kind=~"slowdown|slow_device"}
          )
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.group }} has
            {{ if eq $labels.kind "slow_device" }}a faulty device{{ else }}slowed down{{ end }}.
          description: *whose-fault

      - alert: XbatonNodeBlamed
        # A job's own bug blames some node too, so it takes several jobs to suspect the machine.
        expr: max by (job, node) (xbaton_node_jobs_blamed) >= 3
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} jobs have blamed node {{ $labels.node }} in the last 7 days."
          description: The machine may be faulty. The daemon's jobs page leads to the findings.

  # While one of these fires, a hang may go unnoticed.
  - name: xbaton-daemon
    rules:
      - alert: XbatonDown
        # Replicas answer but none leads; or no replica of an installation answers; or there is none.
        expr: |
          max by (job) (xbaton_leads) == 0
          or
          (max by (job) (up) == 0 and on (job) max_over_time(xbaton_leads[1d]))
          or on ()
          absent(xbaton_leads)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No xbaton daemon is watching the jobs.
          description: >-
            Either Prometheus can scrape no replica, or none leads, as when the database is lost.
            See the scrape's error and the daemon's log.

      - alert: XbatonLookUpFailing
        expr: min by (job, group) (xbaton_group_lookup_ok) == 0
        for: 10m
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: "xbaton cannot look up the hosts of {{ $labels.group }}."
          description: They are not watched until it can. The daemon's log has the cause.

      - alert: XbatonHostsUnwatched
        # Long enough for a job's pods to pull their images.
        expr: max by (job, group) (xbaton_group_hosts_unwatched) > 0
        for: 15m
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: "xbaton gets no reports from {{ $value }} of the hosts of {{ $labels.group }}."
          description: "`xbaton top --group {{ $labels.group }}` says which, and why."

      - alert: XbatonConfigurationRefused
        expr: min by (job) (xbaton_config_ok) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: xbaton's configuration has a fault.
          description: An older one may be in force. `xbaton check` on the file says what is wrong.

      - alert: XbatonWorkFailing
        # `for` is longer than the range, so that one failure is not enough.
        expr: sum by (job, what) (increase(xbaton_failures_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "xbaton keeps failing at one part of its work: {{ $labels.what }}."
          description: The daemon's log has the cause.

      - alert: XbatonInjectorFailing
        expr: sum by (job) (increase(xbaton_injections_total{outcome="failed"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: xbaton failed to add its sidecar to some pods.
          description: They run unwatched until they are made again. The daemon's log has the cause.

      - alert: XbatonInjectorCertificateExpiring
        expr: |
          min by (job) (xbaton_injector_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            The certificate of xbaton's injector
            {{ if gt $value 0.0 }}expires in {{ humanizeDuration $value }}{{ else }}has expired{{ end }}.
          description: Without a valid one, new pods start with no sidecar. Renew it.
