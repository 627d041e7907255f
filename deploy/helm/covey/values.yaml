# Each pod is a node. Pod 0 founds the mesh.
replicas: 3

image:
  # Required: build the Dockerfile, and push it to a registry of yours.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# covey.toml, in YAML, for every node: see docs/settings.md. A change restarts the pods one by one.
settings: {}
#  models:
#    main: {provider: anthropic, model: NAME}
#  workers:
#    rook: {runner: model, role: coder, users: [ada], prompt_file: /etc/covey/rook.md}

# Files for /etc/covey, such as prompts and scripts: a name and its text. All are executable.
files: {}

# Secrets of yours whose keys become variables of the node, such as ANTHROPIC_API_KEY.
envFromSecrets: []

# A Secret of yours with the key COVEY_CLUSTER_SECRET: 32 random characters or more. Without it the chart makes one
# and keeps it. Required with `helm template` and tools built on it, which cannot see the one made before.
existingSecret: ""

sandbox:
  # false: the pods meet restricted Pod Security, and turns run under Landlock where the machine's kernel has it.
  # true: turns run in bubblewrap or not at all. It needs user namespaces, and a namespace at the level `privileged`.
  enabled: false
  # Used only when enabled. Profiles of your own must allow user namespaces, mount and pivot_root.
  seccompProfile: {type: Unconfined}
  appArmorProfile: {type: Unconfined}

# How long a pod that is told to stop may go on with the tasks that it holds.
drainSeconds: 300

storage:
  size: 10Gi
  # By default the cluster's. SQLite needs a block device or a local disk, not NFS.
  className: ""

service:
  type: ClusterIP
  annotations: {}

networkPolicy:
  enabled: true
  # Who may reach the client ports, as a NetworkPolicy's `from`. By default the pods of this namespace.
  clients:
    - podSelector: {}
  # With rules here, the pods reach only these, each other and DNS. With none, anything.
  egress: []

disruptionBudget:
  enabled: true
  maxUnavailable: 1

resources:
  requests: {cpu: 100m, memory: 256Mi}

clusterDomain: cluster.local
# "[::]" where pods have IPv6 addresses.
listenHost: 0.0.0.0

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
extraVolumes: []
extraVolumeMounts: []
