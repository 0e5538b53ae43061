# A persistent autoscaling cluster. Needs the KubeRay operator; set the image.
#
#   kubectl apply -f deploy/kuberay/storage.yaml -f deploy/kuberay/raycluster.yaml
#   kubectl port-forward service/skerry-head-svc 8265 &
#   export RAY_AUTH_TOKEN=$(kubectl get secret skerry -o jsonpath='{.data.auth_token}' | base64 -d)
#   ray job submit --address http://127.0.0.1:8265 -- \
#       skerry run /opt/skerry/configs/quickstart.toml --address auto --out /results/demo
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: skerry
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token # The operator generates the token and stores it in a Secret.
  enableInTreeAutoscaling: true
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0" # The head reserves its CPUs for the coordinator.
    template:
      spec:
        securityContext:
          runAsNonRoot: true
          fsGroup: 1000
        containers:
          - name: head
            image: registry.example.com/skerry:0.3.0
            resources:
              requests: { cpu: "2", memory: 8Gi }
              limits: { cpu: "2", memory: 8Gi }
            volumeMounts:
              - name: results
                mountPath: /results
        volumes:
          - name: results
            persistentVolumeClaim:
              claimName: skerry-results
  workerGroupSpecs:
    - groupName: workers
      replicas: 1
      minReplicas: 1 # A job starts on this one, and requests more from the autoscaler.
      maxReplicas: 16
      rayStartParams: {}
      template:
        spec:
          securityContext:
            runAsNonRoot: true
          containers:
            - name: worker
              image: registry.example.com/skerry:0.3.0
              resources:
                requests: { cpu: "4", memory: 8Gi }
                limits: { cpu: "4", memory: 8Gi }
