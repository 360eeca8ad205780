# Driftless in three partitions. docs/kubernetes.md says how to make the secret and how to change the number.
apiVersion: v1
kind: ConfigMap
metadata:
  name: driftless
  labels: {app.kubernetes.io/name: driftless}
data:
  driftless.yaml: |
    name: shop
    partitions: ${PARTITIONS}
    source:
      uri: ${file:secrets/mongodb-uri}
    http:
      listen: 0.0.0.0:9480
    log:
      format: json
    sinks:
      elasticsearch:
        url: https://elasticsearch:9200
        api_key: ${file:secrets/elasticsearch-api-key}
      redis:
        url: redis://redis:6379/0
        password: ${file:secrets/redis-password}
    mappings:
      - collection: shop.products
        elasticsearch:
          index: products
        redis:
          key: "product:{{_id}}"
---
apiVersion: v1
kind: Service
metadata:
  name: driftless
  labels: {app.kubernetes.io/name: driftless}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: driftless}
  ports:
    - {name: http, port: 9480, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: driftless
  labels: {app.kubernetes.io/name: driftless}
spec:
  replicas: 3 # keep equal to PARTITIONS
  serviceName: driftless
  # A snapshot needs every partition, so no pod may wait for another before it starts.
  podManagementPolicy: Parallel
  # A pod that exits soon after its start stops a rolling update.
  minReadySeconds: 10
  updateStrategy: {type: RollingUpdate}
  selector:
    matchLabels: {app.kubernetes.io/name: driftless}
  template:
    metadata:
      labels: {app.kubernetes.io/name: driftless}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: driftless}
      containers:
        - name: driftless
          image: registry.example/driftless:VERSION # your own build, with the binary as its entry point
          args: [run, "--partition=$(PARTITION)"]
          env:
            # Here and not in the ConfigMap, so that a change replaces the pods.
            - {name: PARTITIONS, value: "3"}
            - name: PARTITION
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            - {name: DRIFTLESS_CONFIG, value: /etc/driftless/driftless.yaml}
            - {name: GOMEMLIMIT, value: 800MiB}
          ports:
            - {name: http, containerPort: 9480}
          # Not /readyz: it can wait for pods that a rolling update has yet to replace, and the update would wait for it.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 1Gi, ephemeral-storage: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/driftless, readOnly: true}
            - {name: tmp, mountPath: /tmp} # verify keeps its working files here
      volumes:
        - name: config
          projected:
            defaultMode: 288 # 0440
            sources:
              - configMap: {name: driftless}
              - secret:
                  name: driftless
                  items:
                    - {key: mongodb-uri, path: secrets/mongodb-uri}
                    - {key: elasticsearch-api-key, path: secrets/elasticsearch-api-key}
                    - {key: redis-password, path: secrets/redis-password}
        - name: tmp
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: driftless
  labels: {app.kubernetes.io/name: driftless}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: driftless}
