{{- with .Values.files -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "covey.name" $ }}
  labels: {{- include "covey.labels" $ | nindent 4 }}
data: {{ toJson . }}
{{- end }}
