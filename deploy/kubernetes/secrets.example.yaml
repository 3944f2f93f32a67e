# Fill in a copy outside the repository, or have your secret store make these two.
apiVersion: v1
kind: Secret
metadata:
  name: squadsense-connections
stringData:
  SQUADSENSE_REDIS: redis://redis.redis.svc.cluster.local:6379 # with TLS and a password, rediss://:PASSWORD@HOST:PORT
  SQUADSENSE_KAFKA_USERNAME: ""
  SQUADSENSE_KAFKA_PASSWORD: ""
  # For an archive on S3, unless the pods have a role: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
---
# Only the gateway reads this one, and it will not start while all three are empty. `openssl rand -hex 24` makes a key.
apiVersion: v1
kind: Secret
metadata:
  name: squadsense-keys
stringData:
  SQUADSENSE_KEYS__INGEST: ""
  SQUADSENSE_KEYS__READ: ""
  SQUADSENSE_KEYS__ADMIN: ""
