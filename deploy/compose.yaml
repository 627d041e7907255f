# Three nodes that form a mesh by themselves. See docs/cluster.md.
name: covey

x-environment: &environment
  COVEY_CLUSTER_SECRET: ${COVEY_CLUSTER_SECRET:?put the output of openssl rand -hex 32 in deploy/.env under this name}
  COVEY_CLUSTER__FOUNDER: a
  COVEY_CLUSTER__FOUNDER_ADDRESS: a:7401
  # Docker's default profiles forbid bubblewrap, so turns run under Landlock. Where `covey doctor` says that it holds,
  # take `users` out to open the worker to the mesh. On an older kernel, its users could own the mesh.
  COVEY_WORKERS__SH: '{command = ["sh"], empty_ok = true, persistent = false, users = ["owner@a"]}'

x-node: &node
  build: ..
  # Model keys and more settings, for every node.
  env_file:
    - path: .env
      required: false
  restart: unless-stopped
  # Longer than node.shutdown_grace_s, which running turns get.
  stop_grace_period: 30s
  read_only: true
  tmpfs: ["/tmp:exec,mode=1777,size=2g"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  a:
    <<: *node
    environment:
      <<: *environment
      COVEY_NODE__NAME: a
      COVEY_LISTEN__ADVERTISE: a
    volumes: ["data-a:/var/lib/covey"]
    ports: ["127.0.0.1:7400:7400", "127.0.0.1:18800:18800"]
  b:
    <<: *node
    environment:
      <<: *environment
      COVEY_NODE__NAME: b
      COVEY_LISTEN__ADVERTISE: b
    volumes: ["data-b:/var/lib/covey"]
  c:
    <<: *node
    environment:
      <<: *environment
      COVEY_NODE__NAME: c
      COVEY_LISTEN__ADVERTISE: c
    volumes: ["data-c:/var/lib/covey"]

volumes:
  data-a:
  data-b:
  data-c:
