package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"podherd/cmd/podherd/internal/cli"
	"podherd/internal/testself"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"podherd": main}) }

// TestScripts covers what needs no agent; test/e2e covers the rest.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/script",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			if err := emulate(env); err != nil {
				return err
			}
			examples, err := filepath.Abs("../../deploy/examples")
			env.Setenv("EXAMPLES", examples)
			env.Setenv(cli.SocketEnv, filepath.Join(env.WorkDir, "none.sock"))
			return err
		},
	})
}

// emulate puts a podherd on PATH that goes through the emulator, if the tests run in one.
func emulate(env *testscript.Env) error {
	self := testself.Command()
	if len(self) == 1 {
		return nil
	}
	folder := filepath.Join(env.WorkDir, ".emulated")
	env.Setenv("PATH", folder+":"+env.Getenv("PATH"))
	env.Setenv("EMULATOR", self[0])
	env.Setenv("EMULATED", self[1])
	const script = "#!/bin/sh\nexec \"$EMULATOR\" -0 podherd \"$EMULATED\" \"$@\"\n"
	return errors.Join(os.Mkdir(folder, 0o755), os.WriteFile(filepath.Join(folder, "podherd"), []byte(script), 0o755))
}

func TestReferenceNamesEveryCommandAndFlag(t *testing.T) {
	reference, err := os.ReadFile("../../docs/reference/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	want := func(text string) {
		if !strings.Contains(string(reference), text) {
			t.Errorf("docs/reference/cli.md does not mention %q", text)
		}
	}
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		if cmd.Hidden {
			return
		}
		want(cmd.CommandPath())
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) { want("--" + f.Name) })
		for _, below := range cmd.Commands() {
			check(below)
		}
	}
	check(newRootCommand())
}
