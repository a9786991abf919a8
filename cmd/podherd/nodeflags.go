package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"podherd/agent"
	"podherd/lifecycle/podspec"
	"podherd/runtime"
)

const holderCommand = "hold-pids"

func newHolderCommand() *cobra.Command {
	return &cobra.Command{
		Use:    holderCommand,
		Short:  "Be PID 1 of a pod that shares its process namespace (the agent starts this itself)",
		Hidden: true,
		Args:   cobra.NoArgs,
		Run:    func(*cobra.Command, []string) { runtime.HoldPIDs() },
	}
}

// addNodeFlags adds the flags that say which pods the node takes.
func addNodeFlags(f *pflag.FlagSet, cfg *agent.Config) {
	f.Var(&listFlag{add: func(item string) error {
		key, value, err := parseLabel(item)
		if cfg.NodeLabels == nil {
			cfg.NodeLabels = map[string]string{}
		}
		cfg.NodeLabels[key] = value
		return err
	}}, "node-labels", "`labels` of this node beside the standard ones, as KEY=VALUE,...")
	f.Var(&listFlag{add: func(item string) error {
		taint, err := parseTaint(item)
		cfg.NodeTaints = append(cfg.NodeTaints, taint)
		return err
	}}, "node-taints", "`taints` of this node, as KEY[=VALUE]:EFFECT,...")
	f.Var(&listFlag{add: func(item string) error {
		cfg.AllowedUnsafeSysctls = append(cfg.AllowedUnsafeSysctls, item)
		if !podspec.OwnsSysctl(&v1.PodSpec{}, item) {
			return errors.New("only sysctls under net., kernel.shm, kernel.msg, kernel.sem and fs.mqueue. belong to a pod")
		}
		return nil
	}}, "allowed-unsafe-sysctls", "`sysctls` that pods may set beside the safe ones, such as net.core.somaxconn,kernel.msg*")
	f.StringVar(&cfg.SeccompDir, "seccomp-dir", cfg.SeccompDir, "`folder` of the seccomp profiles that pods name")
}

// listFlag takes items separated by commas, and may be repeated.
type listFlag struct {
	add   func(item string) error
	given []string
}

func (l *listFlag) String() string { return strings.Join(l.given, ",") }
func (l *listFlag) Type() string   { return "list" }

func (l *listFlag) Set(text string) error {
	for _, item := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' }) {
		if err := l.add(strings.TrimSpace(item)); err != nil {
			return err
		}
		l.given = append(l.given, item)
	}
	return nil
}

func parseLabel(text string) (key, value string, err error) {
	key, value, _ = strings.Cut(text, "=")
	if faults := slices.Concat(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)); len(faults) > 0 {
		err = fmt.Errorf("%q is not KEY=VALUE: %s", text, faults[0])
	}
	return key, value, err
}

func parseTaint(text string) (v1.Taint, error) {
	label, effect, _ := strings.Cut(text, ":")
	key, value, err := parseLabel(label)
	if !slices.Contains([]string{"NoSchedule", "PreferNoSchedule", "NoExecute"}, effect) {
		err = fmt.Errorf("%q must end in :NoSchedule, :PreferNoSchedule or :NoExecute", text)
	}
	return v1.Taint{Key: key, Value: value, Effect: v1.TaintEffect(effect)}, err
}
