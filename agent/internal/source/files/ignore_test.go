package files

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

func TestIgnoreFileTakesEffectAtOnce(t *testing.T) {
	f := newFixture(t, folder{
		"m/.podherdignore": "# not these\r\nchart/\r\n*.dev.yaml\r\n", "m/a.yaml": pods("web:1"), "m/b.dev.yaml": pods("dev:1"), "m/chart/c.yaml": broken,
		"m/sub/.podherdignore": "!mine.dev.yaml\n", "m/sub/mine.dev.yaml": pods("mine:1"),
	})
	const sub = " sub/.podherdignore=Ignored sub/mine.dev.yaml=Accepted"
	f.start().wantFirst("mine:1@sub/mine.dev.yaml web:1@a.yaml | .podherdignore=Ignored a.yaml=Accepted b.dev.yaml=Ignored chart=Ignored" + sub)
	f.write("m/.podherdignore", "/chart\na.yaml\n")
	f.want("dev:1@b.dev.yaml mine:1@sub/mine.dev.yaml | .podherdignore=Ignored a.yaml=Ignored b.dev.yaml=Accepted chart=Ignored" + sub)
	f.must(os.Remove(f.at("m/.podherdignore")))
	f.want("dev:1@b.dev.yaml mine:1@sub/mine.dev.yaml web:1@a.yaml | a.yaml=Accepted b.dev.yaml=Accepted chart/c.yaml=Refused" + sub)
}

func TestBrokenIgnoreFileStartsAndStopsNothing(t *testing.T) {
	f := newFixture(t, folder{"m/.podherdignore": "b.yaml\n", "m/a.yaml": pods("web:1"), "m/b.yaml": pods("dev:1")})
	const good = "web:1@a.yaml | .podherdignore=Ignored a.yaml=Accepted b.yaml=Ignored"
	f.start().wantFirst(good)
	for cause, damage := range map[string]func(){
		".podherdignore:2: bad pattern": func() { f.write("m/.podherdignore", "b.yaml\n[[:nope:]]\n") },
		"larger than 64 KiB":            func() { f.write("m/.podherdignore", strings.Repeat("a\n", maxIgnoreBytes)) },
		"cannot read it":                func() { f.link("m/.podherdignore", "nowhere") },
	} {
		damage()
		f.want("web:1@a.yaml | .=Refused a.yaml=Stale")
		f.stop()
		f.start().wantFirst("web:1@a.yaml | .=Refused a.yaml=Stale")
		if got := fmt.Sprint(f.last.Files[0].Errors); !strings.Contains(got, cause) {
			t.Errorf("got %s, want %q", got, cause)
		}
		f.write("next", "b.yaml\n")
		f.move("next", "m/.podherdignore")
		f.want(good)
	}
}

func TestReplacedIgnoreFileKeepsItsPatternsMeanwhile(t *testing.T) {
	f := newFixture(t, folder{"m/.podherdignore": "b.yaml\n", "m/b.yaml": pods("dev:1")})
	s := &scanner{root: f.at("m"), watch: func(_, _ string) bool { return false }}
	wantExcluded := func(when string) {
		if !s.scan(hints{})["b.yaml"].excluded {
			t.Errorf("b.yaml was read %s", when)
		}
	}
	wantExcluded("at first")
	f.must(os.Remove(f.at("m/.podherdignore")))
	wantExcluded("while the ignore file was away")
	file, err := os.Create(f.at("m/.podherdignore"))
	f.must(err)
	defer file.Close()
	wantExcluded("while the ignore file was being written")
}

func TestExcludedFilesDoNotCount(t *testing.T) {
	f := newFixture(t, folder{"m/.podherdignore": "*\n!/a.yaml\n", "m/a.yaml": pods("web:1"), "m/0.json": "{}"})
	for i := range maxEntries {
		f.must(os.Link(f.at("m/0.json"), f.at(fmt.Sprintf("m/%d.json", i+1))))
	}
	files, err := Check([]string{f.at("m")}, nil, "", nil)
	f.must(err)
	if len(files) != maxListedExcluded+2 || len(files[len(files)-1].Objects) != 1 || !strings.Contains(files[0].Notes[0].Message, "exclude more") {
		t.Errorf("got %d files, from %v to %v", len(files), files[0], files[len(files)-1])
	}
}

func TestRemovalWaitsForGit(t *testing.T) {
	f := newFixture(t, folder{".git/index.lock": "", "m/a.yaml": pods("web:1"), "m/b.yaml": pods("old:1")})
	f.start().want("old:1@b.yaml web:1@a.yaml | a.yaml=Accepted b.yaml=Accepted")
	f.always = "web:1"
	f.move("m/a.yaml", "away")
	f.must(os.Remove(f.at("m/b.yaml")))
	time.Sleep(2 * removalDelay)
	f.move("away", "m/c.yaml")
	f.must(os.Remove(f.at(".git/index.lock")))
	f.want("web:1@c.yaml | c.yaml=Accepted")
}
