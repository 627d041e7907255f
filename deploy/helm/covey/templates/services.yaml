# For clients. Any node takes a user's call to that user's home node.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "covey.name" . }}
  labels: {{- include "covey.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "covey.selector" . | nindent 4 }}
  ports:
    - {name: api, port: 7400, targetPort: api}
    - {name: http, port: 18800, targetPort: http}
---
# Gives each node a name that outlasts its IP address.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "covey.name" . }}-mesh
  labels: {{- include "covey.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # A draining node is not ready, yet has results to deliver and is still its users' home.
  publishNotReadyAddresses: true
  selector: {{- include "covey.selector" . | nindent 4 }}
  ports:
    - {name: mesh, port: 7401, targetPort: mesh}
