# An edit goes to the prod clusters labelled canary=true first, then to a quarter of prod at a time.
apiVersion: policy.open-cluster-management.io/v1
kind: Policy
metadata:
  name: quota
  namespace: policies
spec:
  remediationAction: enforce
  rolloutStrategy:
    type: Progressive
    progressive:
      mandatoryDecisionGroups:
        - groupName: canary
      maxConcurrency: 25%
      minSuccessTime: 5m
      progressDeadline: 10m
      onFailure: Rollback
  policy-templates:
    - objectDefinition:
        apiVersion: policy.open-cluster-management.io/v1
        kind: ConfigurationPolicy
        metadata:
          name: default-quota
        spec:
          object-templates:
            - complianceType: musthave
              objectDefinition:
                apiVersion: v1
                kind: ResourceQuota
                metadata:
                  name: pods
                  namespace: default
                spec:
                  hard:
                    pods: "100"
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata:
  name: prod-in-waves
  namespace: policies
spec:
  predicates:
    - requiredClusterSelector:
        labelSelector:
          matchLabels:
            environment: prod
  # No wave starts while this group has no cluster.
  decisionStrategy:
    groupStrategy:
      decisionGroups:
        - groupName: canary
          groupClusterSelector:
            labelSelector:
              matchLabels:
                canary: "true"
  tolerations:
    - key: cluster.open-cluster-management.io/unreachable
      operator: Exists
    - key: cluster.open-cluster-management.io/unavailable
      operator: Exists
---
apiVersion: policy.open-cluster-management.io/v1
kind: PlacementBinding
metadata:
  name: quota-on-prod
  namespace: policies
placementRef:
  apiGroup: cluster.open-cluster-management.io
  kind: Placement
  name: prod-in-waves
subjects:
  - apiGroup: policy.open-cluster-management.io
    kind: Policy
    name: quota
