package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"

	"podherd/cmd/podherd/internal/kind"
	"podherd/lifecycle/podspec"
)

// completionTimeout keeps a silent agent from freezing the user's shell.
const completionTimeout = 2 * time.Second

// AddCompletions works from each command's usage line: one that begins with POD
// completes a pod, and one whose first word may be "pods" completes pods after it.
func AddCompletions(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		AddCompletions(sub)
	}
	words := strings.Fields(cmd.Use)
	switch types := cmd.ValidArgs; {
	case cmd.ValidArgsFunction != nil:
	case slices.ContainsFunc(types, meansPods):
		cmd.ValidArgs = nil // cobra would look no further
		cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 0 {
				return types, cobra.ShellCompDirectiveNoFileComp
			} else if !meansPods(args[0]) {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return slices.DeleteFunc(podNames(cmd), func(name string) bool { return slices.Contains(args[1:], name) }), cobra.ShellCompDirectiveNoFileComp
		}
	case len(words) > 1 && strings.HasPrefix(words[1], "POD"):
		cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			} else if strings.Contains(words[1], "FILE") {
				return podNames(cmd), cobra.ShellCompDirectiveDefault
			}
			return podNames(cmd), cobra.ShellCompDirectiveNoFileComp
		}
	}
	// Both fail, harmlessly, for a command without the flag.
	_ = cmd.RegisterFlagCompletionFunc("namespace", completeNamespace)
	_ = cmd.RegisterFlagCompletionFunc("container", completeContainer)
}

func meansPods(word string) bool {
	_, err := kind.Set{kind.Pod}.Find(word)
	return err == nil
}

// podsOrNone returns none if the agent cannot be asked: a completion has no place for an error.
func podsOrNone(cmd *cobra.Command, namespace string) []*v1.Pod {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	found, _ := connect(cmd, false).Pods(ctx, namespace)
	return found
}

func chosenNamespace(cmd *cobra.Command) string {
	namespace, _ := cmd.Flags().GetString("namespace")
	return namespace
}

func podNames(cmd *cobra.Command) (names []string) {
	for _, pod := range podsOrNone(cmd, chosenNamespace(cmd)) {
		names = append(names, pod.Name)
	}
	return names
}

func completeNamespace(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	for _, pod := range podsOrNone(cmd, "") {
		names = append(names, pod.Namespace)
	}
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}

func completeContainer(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	for _, pod := range podsOrNone(cmd, chosenNamespace(cmd)) {
		if len(args) > 0 && pod.Name == args[0][strings.LastIndex(args[0], "/")+1:] {
			for _, c := range podspec.Containers(&pod.Spec) {
				names = append(names, c.Name)
			}
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
