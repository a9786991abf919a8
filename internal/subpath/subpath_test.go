package subpath

import (
	"fmt"
	"strings"
	"testing"
)

func TestSelects(t *testing.T) {
	for sub, want := range map[string]string{
		"conf/app.ini": ".", "./conf//app.ini": ".", "..data/conf/app.ini": ".",
		"conf": "app.ini", "conf/": "app.ini", ".": "conf/app.ini", "..data": "conf/app.ini",
		"con": "", "conf/app": "", "app.ini": "", "conf/app.ini/x": "", "..data2": "",
	} {
		if name, selected := Selects(sub, "conf/app.ini"); selected != (want != "") || selected && name != want {
			t.Errorf("%s: got %q, %v; want %q", sub, name, selected, want)
		}
	}
}

func TestCheckListsTheKeys(t *testing.T) {
	for _, test := range []struct{ sub, files, want string }{
		{"a", "a b", ""},
		{"conf", "conf/a", ""},
		{".", "", ""},
		{"app.conf", "b app.ini b", `the volume has "app.ini", "b"`},
		{"a", "", "the volume has no keys"},
		{"z", "a b c d e f g h i j k l m n o p q r s t u v", `"t" and 2 more`},
	} {
		err := Check("config", "$(NAME)", test.sub, strings.Fields(test.files))
		if text := fmt.Sprint(err); (err == nil) != (test.want == "") || err != nil && (!strings.HasSuffix(text, test.want) || !strings.HasPrefix(text, `subPath "$(NAME)"`)) {
			t.Errorf("%s of %q: got %v, want %s", test.sub, test.files, err, test.want)
		}
	}
}
