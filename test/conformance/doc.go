// Package conformance runs Kubernetes' own e2e tests against a podherd that has joined a cluster in a test node.
// The tests come from the module in the folder upstream. Run them through conformance.mk.
//
// selection.go says which tests run, and images_test.go what stands in for their images.
package conformance
