{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "covey.name" . }}
  labels: {{- include "covey.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "covey.selector" . | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: 7401}]
      from:
        - podSelector:
            matchLabels: {{- include "covey.selector" . | nindent 14 }}
    {{- /* An empty `from` would admit everyone, so no clients means no rule. */}}
    {{- with .Values.networkPolicy.clients }}
    - ports: [{port: 7400}, {port: 18800}]
      from: {{ toJson . }}
    {{- end }}
  {{- with .Values.networkPolicy.egress }}
  egress:
    - ports: [{port: 7401}]
      to:
        - podSelector:
            matchLabels: {{- include "covey.selector" $ | nindent 14 }}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
