package logs

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// shipperPattern accepts what Fluent Bit and Fluentd do by default.
var shipperPattern = regexp.MustCompile(`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?_shop_app-[a-z0-9]{64}\.log$`)

func TestShippersMatchEveryLink(t *testing.T) {
	for _, pod := range []string{"web", strings.Repeat("a-", 126) + "a", "b" + strings.Repeat("a.", 125) + "a"} {
		for _, id := range []string{runNumber(0).ID, "u1-a172cedcae47474b-0"} {
			name := filepath.Base(layout("/pods").link(Run{Namespace: "shop", Pod: pod, Container: "app", ID: id}))
			if !shipperPattern.MatchString(name) || len(name) > maxFileName {
				t.Errorf("the link is %s", name)
			}
		}
	}
}

func TestLinksOfTheFirstReleaseAreRenamed(t *testing.T) {
	n, run := newNode(t), runNumber(0)
	run.ID = "u1-a172cedcae47474b-0"
	const foreign = "web_shop_app-of-another.log"
	must(t, os.MkdirAll(n.layout.links(), 0o700))
	must(t, os.Symlink(n.layout.log(run), filepath.Join(n.layout.links(), "web_shop_app-"+run.ID+".log")))
	must(t, os.Symlink("/elsewhere/app/0.log", filepath.Join(n.layout.links(), foreign)))
	for range 2 {
		must(t, n.Close())
		n.open()
		names, err := fs.Glob(os.DirFS(n.layout.links()), "*")
		must(t, err)
		same(t, strings.Join(names, " "), filepath.Base(n.layout.link(run))+" "+foreign)
	}
}
