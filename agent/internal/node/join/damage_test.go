package join

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"podherd/agent/internal/state"
	"podherd/agent/internal/state/membership"
)

func overwrite(text string) func(string) error {
	return func(path string) error { return os.WriteFile(path, []byte(text), 0o600) }
}

var damages = map[string]func(path string) error{
	"missing": os.Remove, "empty": overwrite(""), "garbled": overwrite("\x00{"), "hollow": overwrite(`{"format": 1}`),
	"a folder":   func(path string) error { return errors.Join(os.Remove(path), os.Mkdir(path, 0o700)) },
	"unreadable": func(path string) error { return errors.Join(os.Remove(path), os.Symlink(path, path)) },
}

func wantCutOff(t *testing.T, link *Link, file, fix string) {
	t.Helper()
	problems := link.Check(t.Context())
	if len(problems) != 1 || !problems[0].Broken || !strings.Contains(problems[0].Cause, file) || !strings.Contains(problems[0].Fix, fix) {
		t.Fatalf("the problems are %+v", problems)
	}
	if described := link.Describe(); described.NodeName != "shop" || described.Server == "" || link.isRepaired() {
		t.Fatalf("the link is %+v, or counts as repaired", described)
	}
	_, err := link.Client.Nodes().Get(t.Context(), "shop")
	wantError(t, err, file)
}

func TestAJoinMendsDamagedFiles(t *testing.T) {
	server := &fakeServer{ca: newAuthority(), nodeReady: "Unknown"}
	request := server.start(t)
	for name, damage := range damages {
		for _, file := range []string{"client.pem", "membership.json"} {
			t.Run(name+" "+file, func(t *testing.T) {
				store := membership.In(t.TempDir())
				must(0, joinWith(t, store, request))
				must(0, damage(store.Dir+"/"+file))
				link := openLink(t, Config{Store: store, Hostname: "host"})
				wantCutOff(t, link, store.Dir+"/"+file, "podherd join")
				if lost := link.SettingsLost(); lost != (file == "membership.json") && name != "hollow" || FormerName(store) != "shop" {
					t.Errorf("the settings are lost: %v; the former name is %q", lost, FormerName(store))
				}
				must(0, joinWith(t, store, request))
				if got := reasons(t, openLink(t, Config{Store: store})); got != "" || !link.isRepaired() {
					t.Errorf("after the join, the problems are %q, or the link does not notice it", got)
				}
			})
		}
	}
}

func TestANewerMembershipIsNoDamage(t *testing.T) {
	store := membership.In(t.TempDir())
	must(0, state.Write(store.Path(), []byte(`{"format": 99}`)))
	_, err := Open(Config{Store: store})
	wantError(t, err, "newer release")
	wantError(t, joinWith(t, store, (&fakeServer{ca: newAuthority()}).start(t)), "newer release")
}

func TestADamagedKubeconfigStopsOnlyTheFirstStart(t *testing.T) {
	server := &fakeServer{ca: newAuthority(), nodeReady: "True"}
	server.start(t)
	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			cfg := Config{Store: membership.In(dir), Kubeconfig: dir + "/kubeconfig", Hostname: "host"}
			_, err := Open(cfg)
			wantError(t, err, cfg.Kubeconfig)

			files := map[string]string{
				cfg.Kubeconfig:    server.kubeconfig("client-certificate: node.pem, client-key: node.pem"),
				dir + "/node.pem": string(server.ca.pair("system:node:shop", -time.Hour, 24*time.Hour)),
			}
			for path, text := range files {
				must(0, state.Write(path, []byte(text)))
			}
			first := openLink(t, cfg)
			first.save(*first.Membership)
			for path, text := range files {
				must(0, damage(path))
				link := openLink(t, cfg)
				wantCutOff(t, link, path, "put that file back")
				if must(0, errors.Join(os.RemoveAll(path), state.Write(path, []byte(text)))); !link.isRepaired() {
					t.Errorf("the link does not notice that %s is back", path)
				}
			}
			must(0, damage(cfg.Store.Path()))
			if link := openLink(t, cfg); reasons(t, link) != "" || link.Membership.KubeletConfig != "maxPods: 7" {
				t.Errorf("the problems are %q, and the membership is %+v", reasons(t, link), link.Membership)
			}
			must(0, cfg.Store.SaveClient([]byte("garbled")))
			if got := reasons(t, openLink(t, cfg)); got != "CredentialUnreadable" {
				t.Errorf("with a damaged renewal, the problems are %q", got)
			}
		})
	}
}

func TestAPluginThatHangsHoldsUpNothing(t *testing.T) {
	server, dir := &fakeServer{ca: newAuthority(), nodeReady: "True"}, t.TempDir()
	server.start(t)
	must(0, os.WriteFile(dir+"/plugin", fmt.Appendf(nil, `#!/bin/sh
while [ -e %s/hang ]; do sleep 0.1; done
echo '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "system:node:shop"}}'`, dir), 0o700))
	must(0, state.Write(dir+"/hang", nil))
	must(0, state.Write(dir+"/kubeconfig", []byte(server.kubeconfig("exec: {apiVersion: client.authentication.k8s.io/v1, command: ./plugin, interactiveMode: Never}"))))
	link := openLink(t, Config{Store: membership.In(dir), Kubeconfig: dir + "/kubeconfig", NodeName: "shop"})

	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	link.Run(ctx, func(why string) { t.Error(why) })
	ctx, cancel = context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	if got := link.Check(ctx); len(got) != 1 || got[0].Reason != "CredentialPluginHangs" || !strings.Contains(got[0].Cause, dir+"/plugin") {
		t.Errorf("the problems are %+v", got)
	}
	if must(0, os.Remove(dir+"/hang")); reasons(t, link) != "" {
		t.Errorf("once it has ended, the problems are %q", reasons(t, link))
	}
}
