{{- if .Values.monitoring.serviceMonitor.enabled -}}
{{- $metadata := include "agent.metadata" . | fromYaml -}}
apiVersion: v1
kind: Service
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "agent.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: health}
---
{{- $_ := merge $metadata.labels .Values.monitoring.labels }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "agent.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      {{- with .Values.monitoring.serviceMonitor.interval }}
      interval: {{ quote . }}
      {{- end }}
{{- end }}
