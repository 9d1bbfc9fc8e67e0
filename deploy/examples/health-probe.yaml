# Tells every agent how to judge a kind that has a phase in place of the usual conditions:
#
#   roadstead apply -f health-probe.yaml
apiVersion: roadstead.dev/v1alpha1
kind: HealthProbe
metadata:
  name: backups
spec:
  group: example.com
  kind: Backup
  probe:
    failed: object.status.phase == "Failed"
    healthy: object.status.phase == "Completed"
    message: '"the backup is " + object.status.phase'
