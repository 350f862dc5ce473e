"""Jobs of each operator's kind, and the pods that the operators make of them.

No operator runs in the tests. Each function below does to a template what its operator's source
does: names, labels, owners, commands, variables and ports. Affinities, probes and Services are left
out. The owners' UIDs are made up, so a running garbage collector would delete these pods.

    pods_of(manifests_of("PyTorchJob", "train", "ml", replicas=2, command=["python", "train.py"]))
"""

import copy
import hashlib
import shlex
import uuid

KINDS = "PyTorchJob", "TrainJob", "MPIJob", "LeaderWorkerSet", "RayCluster", "VolcanoJob"
MORE_KINDS = "JobSet", "RayJob"

_KUBEFLOW, _JOBSET = "training.kubeflow.org", "jobset.sigs.k8s.io"
_LWS = "leaderworkerset.sigs.k8s.io"
_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_INDEX = "batch.kubernetes.io/job-completion-index"
_KEEP = "ray.io/overwrite-container-cmd"


def manifests_of(kind, name="train", namespace="ml", replicas=2, command=("python", "train.py")):
    """Return the objects that a user applies. The job is the last.

    `replicas` pods run `command`, with these exceptions. An MPIJob's launcher gives it to mpirun,
    and its workers run sshd. Ray's pods run it before `ray start`, if it is not empty. A TrainJob
    has two more pods, its initializers. A LeaderWorkerSet has one group.
    """
    metadata = {"name": name, "namespace": namespace}
    objects = _MANIFESTS[kind](name, replicas, list(command))
    return [{**each, "metadata": dict(metadata)} for each in objects]


def pods_of(manifests):
    """Return the job's pods as they are stored. Those with a `generateName` also have a name."""
    *others, job = copy.deepcopy(manifests)
    return list(_OPERATORS[job["kind"]](job, *others))


# What users write.


def _template(container, command, **fields):
    started = {"command": list(command)} if command else {}
    return {"spec": {"containers": [{"name": container, "image": "trainer", **started, **fields}]}}


def _object(api_version, kind, **spec):
    return {"apiVersion": api_version, "kind": kind, "spec": spec}


def _pytorch_job(_, replicas, command):
    specs = {
        role: {"replicas": count, "template": _template("pytorch", command)}
        for role, count in (("Master", 1), ("Worker", replicas - 1))
        if count
    }
    return [_object("kubeflow.org/v1", "PyTorchJob", pytorchReplicaSpecs=specs)]


def _train_job(name, replicas, command):
    def replicated(job, step, command):
        template = {"template": _template(job, command)}
        return {"name": job, "template": {"metadata": {"labels": {_STEP: step}}, "spec": template}}

    jobs = [replicated(job, job, ()) for job in ("dataset-initializer", "model-initializer")]
    jobs.append(replicated("node", "trainer", ["/bin/bash", "-c", "pip list"]))
    version, policy = "trainer.kubeflow.org/v1alpha1", {"numNodes": 1, "torch": {}}
    template = {"spec": {"replicatedJobs": jobs}}
    reference = {"name": name, "kind": "TrainingRuntime"}
    trainer = {"numNodes": replicas, **({"command": command} if command else {})}
    return [
        _object(version, "TrainingRuntime", mlPolicy=policy, template=template),
        _object(version, "TrainJob", runtimeRef=reference, trainer=trainer),
    ]


def _job_set(_, replicas, command):
    spec = {"parallelism": replicas, "completions": replicas}
    job = {"name": "workers", "template": {"spec": spec | {"template": _template("job", command)}}}
    return [_object("jobset.x-k8s.io/v1alpha2", "JobSet", replicatedJobs=[job])]


def _mpi_job(_, replicas, command):
    launcher = _template("launcher", ["mpirun"], args=["-n", str(replicas), *command])
    specs = {
        "Launcher": {"replicas": 1, "template": launcher},
        "Worker": {"replicas": replicas, "template": _template("worker", ())},
    }
    return [_object("kubeflow.org/v2beta1", "MPIJob", slotsPerWorker=1, mpiReplicaSpecs=specs)]


def _leader_worker_set(_, replicas, command):
    group = {"size": replicas, "workerTemplate": _template("worker", command)}
    group["leaderTemplate"] = _template("leader", command)
    version = "leaderworkerset.x-k8s.io/v1"
    return [_object(version, "LeaderWorkerSet", replicas=1, leaderWorkerTemplate=group)]


def _ray_spec(replicas, command):
    line = [shlex.join(command)] if command else []
    workers = {"groupName": "workers", "replicas": replicas - 1, "rayStartParams": {}}
    return {
        "headGroupSpec": {"rayStartParams": {}, "template": _template("ray-head", line)},
        "workerGroupSpecs": [workers | {"template": _template("ray-worker", line)}],
    }


def _ray_cluster(_, replicas, command):
    return [_object("ray.io/v1", "RayCluster", **_ray_spec(replicas, command))]


def _ray_job(_, replicas, command):
    spec = {"entrypoint": shlex.join(command), "rayClusterSpec": _ray_spec(replicas, ())}
    return [_object("ray.io/v1", "RayJob", submitterPodTemplate=_template("submitter", ()), **spec)]


def _volcano_job(_, replicas, command):
    tasks = [
        {"name": task, "replicas": count, "template": _template(task, command)}
        for task, count in (("master", 1), ("worker", replicas - 1))
        if count
    ]
    spec = {"schedulerName": "volcano", "plugins": {"env": []}, "tasks": tasks}
    return [_object("batch.volcano.sh/v1alpha1", "Job", **spec)]


_MANIFESTS = {
    "PyTorchJob": _pytorch_job,
    "TrainJob": _train_job,
    "JobSet": _job_set,
    "MPIJob": _mpi_job,
    "LeaderWorkerSet": _leader_worker_set,
    "RayCluster": _ray_cluster,
    "RayJob": _ray_job,
    "VolcanoJob": _volcano_job,
}


# What operators make of it.


def _child(parent, api_version, kind, name):
    metadata = {"name": name, "namespace": parent["metadata"]["namespace"]}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}


def _uid(owner):
    metadata = owner["metadata"]
    path = f"{owner['kind']}/{metadata['namespace']}/{metadata['name']}"
    return metadata.get("uid") or str(uuid.uuid5(uuid.NAMESPACE_URL, path))


def _pod(owner, template, name, labels, annotations=None):
    """A name that ends in `-` is a `generateName`."""
    own, spec = template.get("metadata", {}), copy.deepcopy(template["spec"])
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {"name": owner["metadata"]["name"], "uid": _uid(owner), "controller": True}
    metadata = {
        "name": name,
        "namespace": owner["metadata"]["namespace"],
        "labels": own.get("labels", {}) | {key: str(value) for key, value in labels.items()},
        "annotations": own.get("annotations", {}) | (annotations or {}),
        "ownerReferences": [reference | {"blockOwnerDeletion": True}],
    }
    if name.endswith("-"):
        metadata |= {"generateName": name, "name": name + uuid.uuid4().hex[:5]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _add(container, key, *entries):
    container[key] = [*container.get(key, []), *entries]


def _add_env(container, **values):
    _add(container, "env", *({"name": name, "value": str(value)} for name, value in values.items()))


def _from_field(name, path):
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def _batch_pods(parent, name, template, labels, completions=None):
    """Kubernetes' Job controller. With `completions`, the Job is Indexed."""
    job = _child(parent, "batch/v1", "Job", name)
    for prefix in "", "batch.kubernetes.io/":
        labels = labels | {f"{prefix}job-name": name, f"{prefix}controller-uid": _uid(job)}
    if completions is None:
        pod = _pod(job, template, f"{name}-", labels)
        pod["spec"]["restartPolicy"] = "OnFailure"
        yield pod
    for index in range(completions or 0):
        place = {_INDEX: str(index)}
        pod = _pod(job, template, f"{name}-{index}-", labels | place, place)
        pod["spec"] |= {"hostname": f"{name}-{index}", "restartPolicy": "OnFailure"}
        path = f"metadata.labels['{_INDEX}']"
        for container in pod["spec"]["containers"]:
            _add(container, "env", _from_field("JOB_COMPLETION_INDEX", path))
        yield pod


def _pytorch_pods(job):
    """kubeflow/training-operator, pkg/controller.v1/pytorch."""
    name, specs = job["metadata"]["name"], job["spec"]["pytorchReplicaSpecs"]
    size, master = sum(each["replicas"] for each in specs.values()), f"{name}-master-0"
    for role, each in specs.items():
        for index in range(each["replicas"]):
            labels = {"operator-name": "pytorchjob-controller", "job-name": name}
            labels |= {"replica-type": role.lower(), "replica-index": index}
            labels |= {"job-role": "master"} if role == "Master" else {}
            labels = {f"{_KUBEFLOW}/{key}": value for key, value in labels.items()}
            pod = _pod(job, each["template"], f"{name}-{role.lower()}-{index}", labels)
            pod["spec"]["restartPolicy"] = "OnFailure"
            rank = index + (role == "Worker")
            for container in pod["spec"]["containers"]:
                _add_env(container, PYTHONUNBUFFERED=1, MASTER_PORT=23456, MASTER_ADDR=master)
                _add_env(container, PET_MASTER_PORT=23456, PET_MASTER_ADDR=master, WORLD_SIZE=size)
                _add_env(container, RANK=rank, PET_NODE_RANK=rank, PET_NNODES=size)
                if container["name"] == "pytorch":
                    _add(container, "ports", {"name": "pytorchjob-port", "containerPort": 23456})
            if role == "Worker":  # It waits there for the master's name to resolve.
                waiter = {"name": "init-pytorch", "image": "alpine:3.10"}
                waiter["command"] = ["sh", "-c", "true"]
                waiter["resources"] = {
                    "limits": {"cpu": "100m", "memory": "20Mi"},
                    "requests": {"cpu": "50m", "memory": "10Mi"},
                }
                _add(pod["spec"], "initContainers", waiter)
            yield pod


def _job_set_pods(job_set):
    """kubernetes-sigs/jobset, pkg/controllers/jobset_controller.go."""
    name, jobs = job_set["metadata"]["name"], job_set["spec"]["replicatedJobs"]
    places = [(each, index) for each in jobs for index in range(each.get("replicas", 1))]
    for overall, (each, index) in enumerate(places):
        job, spec = f"{name}-{each['name']}-{index}", each["template"]["spec"]
        key = hashlib.sha1(f"{job_set['metadata']['namespace']}/{job}".encode()).hexdigest()
        labels = {"jobset-name": name, "jobset-uid": _uid(job_set), "restart-attempt": 0}
        labels |= {"replicatedjob-name": each["name"], "job-index": index, "job-key": key}
        labels |= {"replicatedjob-replicas": each.get("replicas", 1)}
        labels |= {"job-global-index": overall, "global-replicas": len(places)}
        labels = {f"{_JOBSET}/{label}": str(value) for label, value in labels.items()}
        for pod in _batch_pods(job_set, job, spec["template"], labels, spec.get("completions", 1)):
            pod["metadata"]["annotations"] |= labels
            pod["spec"]["subdomain"] = name
            yield pod


def _train_pods(job, runtime):
    """kubeflow/trainer, pkg/runtime/framework/plugins: jobset/builder.go and torch/torch.go."""
    name, trainer = job["metadata"]["name"], job["spec"].get("trainer", {})
    job_set = _child(job, "jobset.x-k8s.io/v1alpha2", "JobSet", name) | runtime["spec"]["template"]
    for each in job_set["spec"]["replicatedJobs"]:
        if each["template"]["metadata"]["labels"][_STEP] != "trainer":
            continue
        spec, size = each["template"]["spec"], trainer.get("numNodes", 1)
        spec |= {"parallelism": size, "completions": size}
        (node,) = (c for c in spec["template"]["spec"]["containers"] if c["name"] == "node")
        node |= {key: trainer[key] for key in ("image", "command", "args") if key in trainer}
        node |= {"resources": trainer["resourcesPerNode"]} if "resourcesPerNode" in trainer else {}
        variables = {v["name"]: v for v in (*node.get("env", []), *trainer.get("env", []))}
        rank = _from_field("PET_NODE_RANK", f"metadata.annotations['{_INDEX}']")
        node["env"] = [*variables.values(), rank]
        _add_env(node, PET_NNODES=size, PET_NPROC_PER_NODE="auto")
        _add_env(node, PET_MASTER_ADDR=f"{name}-node-0-0.{name}", PET_MASTER_PORT=29500)
        _add(node, "ports", {"containerPort": 29500})
    return _job_set_pods(job_set)


def _mpi_pods(job):
    """kubeflow/mpi-operator, pkg/controller/mpi_job_controller.go. The SSH keys are left out."""
    name, specs = job["metadata"]["name"], job["spec"]["mpiReplicaSpecs"]

    def labels(role, **more):
        own = {"operator-name": "mpi-operator", "job-name": name, "job-role": role, **more}
        return {f"{_KUBEFLOW}/{key}": value for key, value in own.items()}

    (pod,) = _batch_pods(job, f"{name}-launcher", specs["Launcher"]["template"], labels("launcher"))
    pod["spec"] |= {"hostname": f"{name}-launcher", "subdomain": name}
    first = pod["spec"]["containers"][0]
    _add_env(first, K_MPI_JOB_ROLE="launcher", OMPI_MCA_orte_keep_fqdn_hostnames="true")
    _add_env(first, OMPI_MCA_orte_default_hostfile="/etc/mpi/hostfile")
    _add_env(first, OMPI_MCA_plm_rsh_args="-o ConnectionAttempts=10")
    _add_env(first, OMPI_MCA_orte_set_default_slots=job["spec"]["slotsPerWorker"])
    _add_env(first, NVIDIA_VISIBLE_DEVICES="", NVIDIA_DRIVER_CAPABILITIES="")
    yield pod
    for index in range(specs["Worker"]["replicas"]):
        worker, own = f"{name}-worker-{index}", labels("worker", **{"replica-index": index})
        pod = _pod(job, specs["Worker"]["template"], worker, own)
        pod["spec"] |= {"hostname": worker, "subdomain": name, "restartPolicy": "Never"}
        first = pod["spec"]["containers"][0]
        if not first.get("command") and not first.get("args"):
            first["command"] = ["/usr/sbin/sshd", "-De"]
        _add_env(first, K_MPI_JOB_ROLE="worker")
        yield pod


def _leader_worker_pods(job):
    """kubernetes-sigs/lws, pkg/webhooks/pod_webhook.go, and the StatefulSet controller.

    One StatefulSet owns all leaders. Each leader has one, of its own name, that owns its workers.
    """
    name, namespace = job["metadata"]["name"], job["metadata"]["namespace"]
    groups = job["spec"]["leaderWorkerTemplate"]
    for group in range(job["spec"]["replicas"]):
        leader, size = f"{name}-{group}", groups["size"]
        key = hashlib.sha1(f"{namespace}/{leader}".encode()).hexdigest()
        for index in range(size):
            template = groups["workerTemplate"]
            owner, ordinal = (leader, index) if index else (name, group)
            own = {"name": name, "group-index": group, "worker-index": index, "group-key": key}
            labels = {f"{_LWS}/{label}": value for label, value in own.items()}
            labels["statefulset.kubernetes.io/pod-name"] = f"{owner}-{ordinal}"
            labels["apps.kubernetes.io/pod-index"] = ordinal
            pod = _pod(
                _child(job, "apps/v1", "StatefulSet", owner),
                template if index else groups.get("leaderTemplate", template),
                f"{owner}-{ordinal}",
                labels,
                {f"{_LWS}/size": str(size)} | ({f"{_LWS}/leader-name": leader} if index else {}),
            )
            pod["spec"] |= {"hostname": f"{owner}-{ordinal}", "subdomain": name}
            for container in *pod["spec"].get("initContainers", []), *pod["spec"]["containers"]:
                _add_env(container, LWS_LEADER_ADDRESS=f"{leader}.{name}.{namespace}")
                _add_env(container, LWS_GROUP_SIZE=size, LWS_WORKER_INDEX=index)
            yield pod


def _ray_pods(cluster):
    """ray-project/kuberay, ray-operator/controllers/ray/common/pod.go."""
    name, spec = cluster["metadata"]["name"], cluster["spec"]
    head = f"{name}-head-svc.{cluster['metadata']['namespace']}.svc.cluster.local"
    nodes = [("head", "headgroup", f"{name}-head-", spec["headGroupSpec"]["template"])]
    for each in spec.get("workerGroupSpecs", []):
        prefix = f"{name}-{each['groupName']}-worker-"
        nodes += [("worker", each["groupName"], prefix, each["template"])] * each["replicas"]
    for role, group, prefix, template in nodes:
        own = {"is-ray-node": "yes", "cluster": name, "node-type": role, "group": group}
        labels = {f"ray.io/{key}": value for key, value in own.items()}
        labels |= {"ray.io/identifier": f"{name}-{role}", "app.kubernetes.io/name": "kuberay"}
        notes = cluster["metadata"].get("annotations", {})
        pod = _pod(cluster, template, prefix, labels, {k: notes[k] for k in notes.keys() & {_KEEP}})
        ray = pod["spec"]["containers"][0]
        if role == "worker":  # It waits there for the head, with Ray's variables and mounts.
            waiter = {key: ray[key] for key in ("image", "env", "volumeMounts") if key in ray}
            waiter |= {"name": "wait-gcs-ready", "command": ["/bin/bash", "-c", "--", "true"]}
            waiter["resources"] = {"limits": {"cpu": "200m", "memory": "256Mi"}}
            _add(pod["spec"], "initContainers", waiter)
        given = "".join(f" {word} " for word in (*ray.get("command", []), *ray.get("args", [])))
        keeps = pod["metadata"]["annotations"].get(_KEEP) == "true"
        if not keeps and "ray start" not in given:
            place = "--head" if role == "head" else f"--address={head}:6379"
            start = f"ulimit -n 65536; ray start {place} --block --metrics-export-port=8080"
            ray["command"] = ["/bin/bash", "-lc", "--"]
            ray["args"] = [f"{given} && {start}" if given else start]
        _add(ray, "ports", {"name": "metrics", "containerPort": 8080})
        _add(ray, "env", _from_field("RAY_CLUSTER_NAME", "metadata.labels['ray.io/cluster']"))
        _add_env(ray, RAY_PORT=6379, RAY_ADDRESS=f"{'127.0.0.1' if role == 'head' else head}:6379")
        yield pod


def _ray_job_pods(job):
    """KubeRay makes a RayCluster, and a Job that submits the entry point to it."""
    name = job["metadata"]["name"]
    cluster = _child(job, "ray.io/v1", "RayCluster", f"{name}-{_uid(job)[:5]}")
    cluster["metadata"]["annotations"] = job["metadata"].get("annotations", {})
    yield from _ray_pods(cluster | {"spec": job["spec"]["rayClusterSpec"]})
    (pod,) = _batch_pods(job, name, job["spec"]["submitterPodTemplate"], {})
    first, address = pod["spec"]["containers"][0], f"{cluster['metadata']['name']}-head-svc:8265"
    if not first.get("command"):
        submit = f"ray job submit --address http://{address} -- {job['spec']['entrypoint']}"
        first |= {"command": ["/bin/bash", "-ce", "--"], "args": [submit]}
    _add_env(first, PYTHONUNBUFFERED=1, RAY_DASHBOARD_ADDRESS=address, RAY_JOB_SUBMISSION_ID=name)
    yield pod


def _volcano_pods(job):
    """volcano-sh/volcano, pkg/controllers/job/job_controller_util.go, with the plug-in `env`."""
    name, namespace = job["metadata"]["name"], job["metadata"]["namespace"]
    for task in job["spec"]["tasks"]:
        for index in range(task["replicas"]):
            own = {"job-name": name, "task-spec": task["name"], "task-index": str(index)}
            own = {f"volcano.sh/{key}": value for key, value in own.items()}
            own["volcano.sh/queue-name"] = "default"
            labels = own | {"volcano.sh/job-namespace": namespace}
            notes = own | {"scheduling.k8s.io/group-name": f"{name}-{_uid(job)}"}
            pod = _pod(job, task["template"], f"{name}-{task['name']}-{index}", labels, notes)
            pod["spec"]["schedulerName"] = job["spec"]["schedulerName"]
            for container in *pod["spec"].get("initContainers", []), *pod["spec"]["containers"]:
                _add_env(container, VK_TASK_INDEX=index, VC_TASK_INDEX=index)
            yield pod


_OPERATORS = {
    "PyTorchJob": _pytorch_pods,
    "TrainJob": _train_pods,
    "JobSet": _job_set_pods,
    "MPIJob": _mpi_pods,
    "LeaderWorkerSet": _leader_worker_pods,
    "RayCluster": _ray_pods,
    "RayJob": _ray_job_pods,
    "Job": _volcano_pods,
}
