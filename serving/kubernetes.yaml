# Needs a PersistentVolumeClaim `savedmodels` that holds the exports and that several pods can mount.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reid-zoo
spec:
  selector:
    matchLabels: {app: reid-zoo}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: reid-zoo}
    spec:
      nodeSelector: {kubernetes.io/arch: amd64}  # the only one that the image is built for
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 65534, runAsGroup: 65534}
      containers:
        - name: serving
          image: tensorflow/serving:2.20.0
          args:
            - --model_config_file=/config/models.config
            - --enable_profiler=false
          ports:
            - {name: grpc, containerPort: 8500}
            - {name: rest, containerPort: 8501}
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 4Gi}
          # A real prediction. The status and metadata paths answer even for a version that cannot run.
          startupProbe:
            exec: {command: [bash, /config/ready.sh, fusion]}
            periodSeconds: 5
            timeoutSeconds: 15
            failureThreshold: 60
          readinessProbe:
            exec: {command: [bash, /config/ready.sh, fusion]}
            timeoutSeconds: 15
          livenessProbe:  # a busy server is not a dead one, so this waits for no model
            tcpSocket: {port: rest}
          lifecycle:
            preStop:  # keeps answering while the Service stops sending
              exec: {command: [sleep, "10"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: config, mountPath: /config, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: savedmodels, readOnly: true}
        - name: config
          configMap: {name: reid-zoo}
        - name: scratch
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: reid-zoo
spec:
  type: ClusterIP
  selector: {app: reid-zoo}
  ports:
    - {name: grpc, port: 8500, targetPort: grpc}
    - {name: rest, port: 8501, targetPort: rest}
---
# The server has no authentication, so only pods with this label may call it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: reid-zoo
spec:
  podSelector:
    matchLabels: {app: reid-zoo}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {reid-zoo-client: "true"}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: reid-zoo
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: reid-zoo}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
