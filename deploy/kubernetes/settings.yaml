apiVersion: v1
kind: ConfigMap
metadata:
  name: squadsense
data:
  # In full, because KEDA connects to it from another namespace.
  SQUADSENSE_KAFKA: kafka.kafka.svc.cluster.local:9092
  # scaling.yaml depends on both: its groups and topics start with the prefix, and it stops at a worker a partition.
  SQUADSENSE_PREFIX: squadsense
  SQUADSENSE_PARTITIONS: "6"
  # For archive.yaml and the gateway, such as s3://BUCKET/squadsense. Its keys go in the secret of connections.
  SQUADSENSE_ARCHIVE: ""
