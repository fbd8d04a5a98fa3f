# Replicas on a PostgreSQL that you provide. docs/scaling.md shows how to make the secret and name the image.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: quantd
  labels: &labels
    app.kubernetes.io/name: quantd
spec:
  replicas: 3
  selector:
    matchLabels: *labels
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: *labels
    spec:
      terminationGracePeriodSeconds: 35 # above preStop and shutdown-timeout together
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 7420
        runAsGroup: 7420
        fsGroup: 7420
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      containers:
        - name: quantd
          image: registry.example/quantd:0.1.0
          env:
            - name: QUANTD_DATABASE
              valueFrom:
                secretKeyRef: {name: quantd, key: database}
            - {name: QUANTD_TOKENS_FILE, value: /run/quantd/tokens}
            - {name: QUANTD_CREATE_TOKENS, value: "false"}
            - {name: QUANTD_LOG_FORMAT, value: json}
          ports:
            - {name: http, containerPort: 7420}
          # The workers, the memory budget and the cache follow from the limits.
          resources:
            requests: {cpu: "2", memory: 4Gi, ephemeral-storage: 1Gi}
            limits: {cpu: "2", memory: 4Gi}
          # No probe asks the database: a replica does useful work without it, and a restart would empty its cache.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            preStop: # calls still arrive until every node has heard that the pod is leaving
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tokens, mountPath: /run/quantd, readOnly: true}
            - {name: replies, mountPath: /var/lib/quantd}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tokens
          secret:
            secretName: quantd
            items: [{key: tokens, path: tokens}]
        - {name: replies, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: quantd
  labels: &labels
    app.kubernetes.io/name: quantd
spec:
  selector: *labels
  ports:
    - {name: http, port: 7420, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: quantd
  labels: &labels
    app.kubernetes.io/name: quantd
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: *labels
