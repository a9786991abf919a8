package agent

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestValidate(t *testing.T) {
	pod := func(name string) string {
		return "apiVersion: v1\nkind: Pod\nmetadata: {name: " + name + "}\nspec: {containers: [{name: app, image: app}]}\n"
	}
	t.Chdir(t.TempDir())
	if err := os.Mkdir("dir", 0o755); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{"dir/a.yaml": pod("web"), "dir/b.yaml": pod("web"), "dir/c.yaml": pod("Web"), "dir/d.bak": pod("old"), "e.txt": pod("db")} {
		if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	files, err := Validate([]string{"dir/", "dir/a.yaml", "e.txt", "-"}, strings.NewReader(pod("piped")))
	want := []string{
		"<stdin> Accepted [pod/default/piped] [] []",
		"dir/a.yaml Accepted [pod/default/web] [] []",
		"dir/b.yaml Refused [] [dir/b.yaml:1: metadata.name: pod/default/web is already defined in dir/a.yaml:1",
		`dir/c.yaml Refused [] [dir/c.yaml:3: metadata.name: "Web" is not valid`,
		"dir/d.bak Ignored [] [] [dir/d.bak: its name does not end in",
		"e.txt Accepted [pod/default/db] [] [e.txt: the agent would ignore this file",
	}
	if err != nil || len(files) != len(want) {
		t.Fatalf("got %v and %v", files, err)
	}
	for i, f := range files {
		if got := fmt.Sprintf("%s %s %v %v %v", f.Path, f.State, f.Objects, f.Errors, f.Notes); !strings.HasPrefix(got, want[i]) {
			t.Errorf("got  %s\nwant %s", got, want[i])
		}
	}
	if _, err := Validate([]string{"missing.yaml"}, nil); err == nil || !strings.Contains(err.Error(), "missing.yaml") {
		t.Errorf("a missing file gave %v", err)
	}
}
