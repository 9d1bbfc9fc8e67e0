{{- if not (or .Values.persistence.existingClaim .Values.database.existingSecret) -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "hub.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: {{ .Values.persistence.size | quote }}}
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
