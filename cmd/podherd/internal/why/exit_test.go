package why

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/agent"
)

func TestEachRuntimesWordsForABadProgram(t *testing.T) {
	pod := v1.Pod{Spec: v1.PodSpec{Containers: []v1.Container{{Name: "web", Command: []string{"serve"}}}}}
	for message, reason := range map[string]string{
		`exec: "serve": executable file not found in $PATH`:                         "MissingBinary",
		`exec: "serve": permission denied`:                                          "NotExecutable",
		"executable file `serve` not found in $PATH: No such file or directory":     "MissingBinary",
		"the path `serve` exists but it is not executable: Operation not permitted": "NotExecutable",
		`error mounting "/data": no such file or directory`:                         "CannotLaunch",
	} {
		var finding Finding
		history{PodHistory: agent.PodHistory{Pod: &pod}}.notLaunched(&pod.Spec.Containers[0], message, &finding)
		if named := strings.Contains(finding.Cause, `"serve"`); finding.Reason != reason || named == (reason == "CannotLaunch") {
			t.Errorf("%s: got %s, %q; want %s", message, finding.Reason, finding.Cause, reason)
		}
	}
}
