// Package upstream is Kubernetes' own e2e suite, cut down to the packages that have tests of a node.
// It is a module of its own so that podherd's never depends on k8s.io/kubernetes. The folder above runs it.
package upstream

import (
	"flag"
	"testing"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"k8s.io/kubernetes/test/e2e/framework"
	"k8s.io/kubernetes/test/e2e/framework/testfiles"
	embedded "k8s.io/kubernetes/test/e2e/testing-manifests"

	// Each of these registers its tests.
	_ "k8s.io/kubernetes/test/e2e/apps"
	_ "k8s.io/kubernetes/test/e2e/auth"
	_ "k8s.io/kubernetes/test/e2e/common"
	_ "k8s.io/kubernetes/test/e2e/network"
	_ "k8s.io/kubernetes/test/e2e/node"

	// This puts events and pod states into the log of a failure.
	_ "k8s.io/kubernetes/test/e2e/framework/debug/init"
)

func init() {
	framework.RegisterCommonFlags(flag.CommandLine)
	framework.RegisterClusterFlags(flag.CommandLine)
	testfiles.AddFileSource(embedded.GetE2ETestingManifestsFS())
}

func TestMain(m *testing.M) {
	flag.Parse()
	framework.AfterReadingAllFlags(&framework.TestContext)
	// Upstream's own main package finds this out, in a setup that also waits for the pods of kube-system.
	framework.TestContext.IPFamily = "ipv4"
	m.Run()
}

func TestUpstream(t *testing.T) {
	gomega.RegisterFailHandler(framework.Fail)
	suiteConfig, reporterConfig := framework.CreateGinkgoConfig()
	ginkgo.RunSpecs(t, "upstream", suiteConfig, reporterConfig)
}
