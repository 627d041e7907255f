{{/* Short enough for the suffixes that Kubernetes adds to a StatefulSet's name. */}}
{{- define "covey.name" -}}
{{ ternary .Release.Name (printf "%s-covey" .Release.Name) (contains "covey" .Release.Name) | replace "." "-" | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "covey.meshDomain" -}}
{{ include "covey.name" . }}-mesh.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "covey.selector" -}}
app.kubernetes.io/name: covey
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "covey.labels" -}}
{{ include "covey.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/*
`settings` as variables, one for each key of a section. A mounted covey.toml would have to lie inside the home, which
the kubelet would then make as root, and which `covey restore` could not replace.
*/}}
{{- define "covey.settings" -}}
{{- $own := list "node.name" "node.sandbox" "listen.api" "listen.mesh" "listen.http" "listen.advertise" "cluster.founder" "cluster.founder_address" }}
{{- range $section, $table := .Values.settings }}
{{- range $key, $value := $table }}
{{- if has (printf "%s.%s" $section $key) $own }}
{{- fail (printf "settings.%s.%s is set by the chart; see values.yaml for what can be changed" $section $key) }}
{{- end }}
{{- if or (ne $key (lower $key)) (contains "__" $key) }}
{{- fail (printf "settings.%s.%s becomes a variable, so write it in lower case and without __" $section $key) }}
{{- end }}
{{- if not (kindIs "invalid" $value) }}
- name: {{ printf "COVEY_%s__%s" $section $key | upper | quote }}
  {{- /* Kubernetes would expand $(NAME), and reads $$ as $. */}}
  value: {{ ternary $value (toRawJson $value) (kindIs "string" $value) | replace "$" "$$" | quote }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
