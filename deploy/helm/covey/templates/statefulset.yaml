{{- $name := include "covey.name" . }}
{{- $node := .Values.settings.node | default dict }}
{{- $listen := .Values.settings.listen | default dict }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty (or $listen.http_tls $listen.http_certificate)) -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "covey.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-mesh
  # The nodes find each other in any order, and one that is stuck must not hold up the rest.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "covey.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "covey.labels" . | nindent 8 }}
      annotations:
        checksum/files: {{ toJson .Values.files | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      # The drain, then the grace of turns that still run, then time to tell the peers.
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds (dig "shutdown_grace_s" 20 $node | ceil) 15 }}
      automountServiceAccountToken: false
      # A Service named covey would add variables that start with COVEY_.
      enableServiceLinks: false
      {{- if .Values.sandbox.enabled }}
      hostUsers: false
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Otherwise each start would open the node's keys to the group, and walk every workspace.
        fsGroupChangePolicy: OnRootMismatch
        {{- if .Values.sandbox.enabled }}
        seccompProfile: {{ toJson .Values.sandbox.seccompProfile }}
        appArmorProfile: {{ toJson .Values.sandbox.appArmorProfile }}
        {{- else }}
        seccompProfile: {type: RuntimeDefault}
        {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: covey
          image: "{{ required "Set image.repository to where you pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve]
          env:
            - name: COVEY_HOME
              value: /var/lib/covey/node
            - name: COVEY_NODE__NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: COVEY_NODE__SANDBOX
              value: {{ ternary "strict" "auto" .Values.sandbox.enabled | quote }}
            - name: COVEY_LISTEN__API
              value: "{{ .Values.listenHost }}:7400"
            - name: COVEY_LISTEN__MESH
              value: "{{ .Values.listenHost }}:7401"
            - name: COVEY_LISTEN__HTTP
              value: "{{ .Values.listenHost }}:18800"
            - name: COVEY_LISTEN__ADVERTISE
              value: $(COVEY_NODE__NAME).{{ include "covey.meshDomain" . }}
            - name: COVEY_CLUSTER__FOUNDER
              value: {{ $name }}-0
            - name: COVEY_CLUSTER__FOUNDER_ADDRESS
              value: {{ $name }}-0.{{ include "covey.meshDomain" . }}:7401
            - name: COVEY_CLUSTER_SECRET
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.existingSecret | default $name | quote }}
                  key: COVEY_CLUSTER_SECRET
            {{- include "covey.settings" . | trim | nindent 12 }}
          {{- with .Values.envFromSecrets }}
          envFrom:
            {{- range . }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          {{- end }}
          ports:
            - {name: api, containerPort: 7400}
            - {name: mesh, containerPort: 7401}
            - {name: http, containerPort: 18800}
          # Ten minutes, since a new version may migrate a large database before it listens.
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          # Patient, since a restart interrupts every running turn.
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          lifecycle:
            preStop:
              exec:
                command: [covey, drain, --timeout, {{ .Values.drainSeconds }}s]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            {{- if .Values.sandbox.enabled }}
            # The kernel lets bubblewrap mount a /proc of its own only where no part of the old one is covered.
            procMount: Unmasked
            {{- end }}
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/covey}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.files }}
            - {name: files, mountPath: /etc/covey, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if .Values.files }}
        # Mode 0555, so that a script among them can be a worker's command.
        - {name: files, configMap: {name: {{ $name }}, defaultMode: 365}}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "covey.selector" . | nindent 14 }}
      {{- range $key := list "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.storage.size | quote }}
