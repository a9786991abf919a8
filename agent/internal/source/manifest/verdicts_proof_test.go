package manifest

import (
	"go/ast"
	goparser "go/parser"
	"go/token"
	"maps"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/source/manifest/schema"
)

// proofs names, for each type in a pod's or a Service's spec, the tests on real
// containerd that check its honoured fields by what a container or a user sees.
var proofs = map[string]string{
	"e2e.TestAdmission": `PodSpec PodSchedulingGate Toleration Affinity NodeAffinity PodAffinity PodAntiAffinity NodeSelector
		NodeSelectorTerm NodeSelectorRequirement PodAffinityTerm LabelSelector LabelSelectorRequirement`,
	"e2e.TestConfiguration": `Container EnvVar EnvVarSource EnvFromSource ConfigMapEnvSource SecretEnvSource ConfigMapKeySelector SecretKeySelector
		FileKeySelector ResourceFieldSelector SecretVolumeSource KeyToPath VolumeProjection ConfigMapProjection DownwardAPIProjection VolumeMount`,
	"e2e.TestRareFields": `PodSpec PodOS PodSecurityContext SecurityContext Container Volume ConfigMapVolumeSource SecretVolumeSource DownwardAPIVolumeSource
		ProjectedVolumeSource KeyToPath DownwardAPIVolumeFile ObjectFieldSelector ResourceFieldSelector VolumeProjection SecretProjection ConfigMapProjection
		PersistentVolumeClaimVolumeSource ImageVolumeSource HostPathVolumeSource Probe HTTPGetAction TCPSocketAction GRPCAction Lifecycle LifecycleHandler
		ContainerRestartRule ContainerRestartRuleOnExitCodes ServiceSpec ServicePort SessionAffinityConfig ClientIPConfig`,
	"e2e.TestSecurityContext":            "PodSpec Container PodSecurityContext SecurityContext Capabilities SeccompProfile AppArmorProfile Sysctl",
	"e2e.TestNamespacesAndNames":         "PodSpec HostAlias PodDNSConfig PodDNSConfigOption",
	"e2e.TestSharedProcessNamespace":     "PodSpec",
	"e2e.TestRuntimeClasses":             "PodSpec",
	"e2e.TestGracePeriod":                "PodSpec Probe",
	"e2e.TestKubectlWritesSurviveACrash": "PodSpec PodReadinessGate",
	"e2e.TestPrivateRegistry":            "PodSpec LocalObjectReference",
	"e2e.TestResources":                  "ResourceRequirements",
	"e2e.TestProcess":                    "Container",
	"e2e.TestPulls":                      "Container",
	"e2e.TestHostPorts":                  "Container ContainerPort",
	"e2e.TestProbeKinds":                 "ContainerPort HTTPGetAction ExecAction",
	"e2e.TestProbeVerdicts":              "Container Probe",
	"e2e.TestHooks":                      "Lifecycle LifecycleHandler SleepAction HTTPGetAction HTTPHeader",
	"e2e.TestVolumes":                    "Volume VolumeMount EmptyDirVolumeSource",
	"e2e.TestClaims":                     "PodSecurityContext Container VolumeDevice",
	"e2e.TestServicesForward":            "ServiceSpec ServicePort",
	"e2e.TestServiceNames":               "ServiceSpec",
	"vm.TestNFS":                         "Volume NFSVolumeSource",
}

// TestEveryHonouredFieldIsTried wants a test that is named for a field's type
// to set that field. It reads the tests' source, so it cannot judge what they assert.
func TestEveryHonouredFieldIsTried(t *testing.T) {
	functions, set := rootTestFunctions(t), map[string]bool{}
	for test, types := range proofs {
		if functions[test] == nil {
			t.Fatalf("there is no test %s", test)
		}
		for key := range keysSet(functions, test) {
			for owner := range strings.FieldsSeq(types) {
				set[strings.ToLower(owner)+"."+key] = true
			}
		}
	}
	tried := map[string]bool{}
	var walk func(of reflect.Type)
	walk = func(of reflect.Type) {
		for _, f := range schema.Fields(schema.Element(of)) {
			if verdicts[f.ID] == honoured {
				tried[f.ID] = set[strings.ToLower(f.ID)]
				walk(f.Type)
			}
		}
	}
	walk(reflect.TypeFor[v1.PodSpec]())
	walk(reflect.TypeFor[v1.ServiceSpec]())
	for _, id := range slices.Sorted(maps.Keys(tried)) {
		if !tried[id] {
			t.Errorf("%s is honoured, but no test that proofs names for its type sets it", id)
		}
	}
}

// rootTestFunctions returns the functions of test/e2e and test/vm, as package.name.
func rootTestFunctions(t *testing.T) map[string]*ast.FuncDecl {
	functions := map[string]*ast.FuncDecl{}
	paths, _ := filepath.Glob("../../../../test/*/*_test.go")
	for _, path := range paths {
		file, err := goparser.ParseFile(token.NewFileSet(), path, nil, goparser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for _, decl := range file.Decls {
			if f, ok := decl.(*ast.FuncDecl); ok && f.Recv == nil {
				functions[file.Name.Name+"."+f.Name.Name] = f
			}
		}
	}
	return functions
}

var yamlKey = regexp.MustCompile(`(\w+): `)

// keysSet returns, in lower case, the YAML keys and Go fields that a test and the functions that it calls set.
func keysSet(functions map[string]*ast.FuncDecl, test string) map[string]bool {
	keys, seen := map[string]bool{}, map[*ast.FuncDecl]bool{}
	pkg, _, _ := strings.Cut(test, ".")
	var visit func(ast.Node) bool
	visit = func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.BasicLit:
			for _, match := range yamlKey.FindAllStringSubmatch(node.Value, -1) {
				keys[strings.ToLower(match[1])] = true
			}
		case *ast.KeyValueExpr:
			if key, ok := node.Key.(*ast.Ident); ok {
				keys[strings.ToLower(key.Name)] = true
			}
		case *ast.AssignStmt:
			if field, ok := node.Lhs[0].(*ast.SelectorExpr); ok {
				keys[strings.ToLower(field.Sel.Name)] = true
			}
		case *ast.CallExpr:
			if name, ok := node.Fun.(*ast.Ident); ok {
				if f := functions[pkg+"."+name.Name]; f != nil && !seen[f] {
					seen[f] = true
					ast.Inspect(f, visit)
				}
			}
		}
		return true
	}
	ast.Inspect(functions[test], visit)
	return keys
}
