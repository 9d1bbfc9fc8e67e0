apiVersion: apps/v1
kind: Deployment
metadata: {{- include "agent.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "agent.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "agent.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # A new token restarts the agent.
        roadstead.dev/token-digest: {{ sha256sum .Values.token | trunc 16 | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "agent.name" . }}
      # A Service called `roadstead` would otherwise set ROADSTEAD_... variables.
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: agent
          image: {{ include "agent.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - {{ printf "--hub=%s" .Values.hubUrl | quote }}
            - {{ printf "--cluster=%s" .Values.clusterName | quote }}
            - --namespace={{ .Release.Namespace }}
            - "--listen=[::]:8080"
            - --leader-elect
            {{- with .Values.onlyNamespaces }}
            - --only-namespaces={{ join "," . }}
            {{- end }}
            {{- if not .Values.podLogs }}
            - --no-pod-logs
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: ROADSTEAD_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.existingSecret | default (printf "%s-join" (include "agent.name" .)) | quote }}
                  key: token
                  optional: true
            {{- with .Values.proxy.httpsProxy }}
            - {name: HTTPS_PROXY, value: {{ quote . }}}
            - {name: NO_PROXY, value: {{ append $.Values.proxy.noProxy "$(KUBERNETES_SERVICE_HOST)" | join "," | quote }}}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: health, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with .Values.extraVolumeMounts }}
          volumeMounts: {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with .Values.extraVolumes }}
      volumes: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
