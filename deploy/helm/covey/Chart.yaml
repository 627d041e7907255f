apiVersion: v2
name: covey
description: A mesh of Covey nodes, one to a pod
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
