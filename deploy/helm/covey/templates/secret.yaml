{{- if not .Values.existingSecret }}
{{- $name := include "covey.name" . }}
{{- $before := lookup "v1" "Secret" .Release.Namespace $name -}}
# Every node's key follows from this, so the volumes are of no use without it: it is never changed, and stays
# behind with them when the release is uninstalled.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "covey.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
immutable: true
data:
  COVEY_CLUSTER_SECRET: {{ dig "data" "COVEY_CLUSTER_SECRET" (randAlphaNum 64 | b64enc) $before | quote }}
{{- end }}
