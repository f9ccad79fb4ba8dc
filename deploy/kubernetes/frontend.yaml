# Two frontends. The secret `frontend` holds frontend.join of `kvyard init`.
apiVersion: v1
kind: Service
metadata:
  name: frontend
spec:
  selector: {app: frontend}
  ports:
    - {name: https, port: 8080}
---
# Only frontends mount the checkpoints. Give it a storage class that several nodes can share.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 500Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: frontend
spec:
  replicas: 2
  selector:
    matchLabels: {app: frontend}
  template:
    metadata:
      labels: {app: frontend}
    spec:
      terminationGracePeriodSeconds: 360 # longer than the drain
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: frontend}
      containers:
        - name: frontend
          image: kvyard:0.2.0
          args: [kvyard, frontend, --join, /secrets/frontend.join]
          env:
            - {name: KVYARD_MODEL_ROOTS, value: /srv/models}
            - {name: KVYARD_STAGING_LISTEN, value: "0.0.0.0:7071"}
          ports:
            - {name: https, containerPort: 8080}
            - {name: staging, containerPort: 7071}
          startupProbe:
            httpGet: {path: /healthz, port: 8080, scheme: HTTPS}
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: 8080, scheme: HTTPS}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: 8080, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # A draining frontend refuses new requests, so let the Service drop it first.
            preStop: {exec: {command: [sleep, "10"]}}
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/kvyard}
            - {name: join, mountPath: /secrets, readOnly: true}
            - {name: models, mountPath: /srv/models, readOnly: true}
      volumes:
        - {name: state, emptyDir: {}}
        - {name: join, secret: {secretName: frontend}}
        - {name: models, persistentVolumeClaim: {claimName: models, readOnly: true}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: frontend
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: frontend}
