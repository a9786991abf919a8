package offline

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

var secret, plain = Item{Name: "Secret shop/db", Secret: true}, Item{Name: "ConfigMap shop/site"}

// machine runs one agent's store after another on one folder.
type machine struct {
	*Store
	t        *testing.T
	dir, key string
	stop     func()
	reloads  chan struct{}
}

func story(t *testing.T, tell func(*machine)) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		m := &machine{t: t, dir: dir + "/objects", key: dir + "/key", stop: func() {}, reloads: make(chan struct{}, 9)}
		defer func() { m.stop() }()
		tell(m)
	})
}

func (m *machine) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *machine) setKey(word string) {
	m.must(os.WriteFile(m.key, bytes.Repeat([]byte(word), 8), 0o600))
}

// boot wants each item's content, or part of the reason why there is none.
func (m *machine) boot(cfg Config, wantSecret, wantPlain string) {
	m.t.Helper()
	m.stop()
	cfg.Dir, cfg.Logger = m.dir, slog.New(slog.DiscardHandler)
	s := Open(cfg)
	for item, want := range map[Item]string{secret: wantSecret, plain: wantPlain} {
		var got string
		if err := s.Load(item, func(data []byte) error { got = string(data); return nil }); err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			m.t.Errorf("%s: got %q, want %q", item.Name, got, want)
		}
	}
	s.Sweep(true)
	ctx, cancel := context.WithCancel(m.t.Context())
	go s.Run(ctx, func() { m.reloads <- struct{}{} })
	m.Store, m.stop = s, func() { cancel(); <-s.ended }
	m.Flush(ctx)
}

func (m *machine) save() {
	m.Put(secret, []byte("hunter2"))
	m.Put(plain, []byte("title"))
	m.Flush(m.t.Context())
}

func (m *machine) want(inTheClear bool, reasons ...string) {
	m.t.Helper()
	text, _ := os.ReadFile(m.path(secret))
	var got []string
	for _, p := range m.Problems() {
		got = append(got, p.Reason)
	}
	if exposed := bytes.Contains(text, []byte(base64.StdEncoding.EncodeToString([]byte("hunter2")))); exposed != inTheClear || fmt.Sprint(got) != fmt.Sprint(reasons) {
		m.t.Errorf("in the clear: %v, with %v; want %v, with %v", exposed, got, inTheClear, reasons)
	}
}

func TestAFileIsWrittenOnChangeAndDamageCostsOnlyThatFile(t *testing.T) {
	story(t, func(m *machine) {
		m.boot(Config{}, "no copy", "no copy")
		m.Put(Item{Name: "of a pod that is lost"}, []byte("left"))
		m.save()
		saved := time.Now()
		time.Sleep(time.Hour)
		m.boot(Config{}, "hunter2", "title")
		m.save()
		m.boot(Config{}, "hunter2", "title")
		if files, _ := os.ReadDir(m.dir); !m.Latest().Equal(saved) || len(files) != 2 {
			t.Errorf("%d files, last written at %v", len(files), m.Latest())
		}
		text, err := os.ReadFile(m.path(plain))
		m.must(err)
		for _, damaged := range []string{"", strings.Replace(string(text), `"data":"d`, `"data":"e`, 1)} {
			m.must(os.WriteFile(m.path(plain), []byte(damaged), 0o600))
			m.boot(Config{}, "hunter2", "damaged")
			m.want(true, "SavedCopyDamaged")
			m.save()
			m.want(true)
		}
		m.Remove(secret)
		m.boot(Config{}, "no copy", "title")
	})
}

func TestAWriteThatFailsIsReportedAndTriedAgain(t *testing.T) {
	story(t, func(m *machine) {
		m.boot(Config{}, "no copy", "no copy")
		m.must(os.WriteFile(m.dir, nil, 0o600))
		m.save()
		m.want(false, "NotSaved")
		m.must(os.Remove(m.dir))
		time.Sleep(retryPeriod)
		synctest.Wait()
		m.want(true)
	})
}

func TestTheKeyMayComeGoAndChange(t *testing.T) {
	story(t, func(m *machine) {
		withKey := Config{KeyFile: m.key}
		m.boot(withKey, "no copy", "no copy")
		m.save()
		m.want(false, "SecretsKeyMissing")
		m.boot(Config{}, "no copy", "title")
		m.save()
		m.setKey("first")
		m.boot(withKey, "hunter2", "title")
		m.want(false)

		m.setKey("second") // while it runs
		<-m.reloads
		m.boot(withKey, "hunter2", "title")
		m.boot(Config{}, "has no --secrets-key", "title")
		m.setKey("x")
		m.boot(withKey, "must hold 32 to", "title")
		m.want(false, "SecretsKeyMissing")
		m.setKey("first")
		m.boot(withKey, "another key", "title")
		m.want(false, "SecretsKeyWrong")
		m.setKey("second")
		<-m.reloads
		m.boot(withKey, "hunter2", "title")

		other := Item{Name: "Secret shop/other", Secret: true}
		text, err := os.ReadFile(m.path(secret))
		m.must(err)
		m.must(os.WriteFile(m.path(other), bytes.Replace(text, []byte(secret.Name), []byte(other.Name), 1), 0o600))
		if err := m.Load(other, func([]byte) error { return nil }); !strings.Contains(fmt.Sprint(err), "authentication failed") {
			t.Errorf("one Secret's file stands in for another's: %v", err)
		}

		m.boot(Config{NoSecrets: true}, "--save-secrets=false", "title")
		m.save()
		m.boot(withKey, "no copy", "title")
	})
}
