// This module only pins the source of the sample device plugin of Kubernetes. plugin.mk builds it.
module podherd/test/sample-device-plugin

go 1.26.8

require k8s.io/kubernetes v1.34.3
