//go:build root

package e2e

import "podherd/test/internal/build"

// Short names for the builders and scripts that test/cluster shares.

type (
	part   = build.Part
	option = build.Option
)

const (
	exitsAtOnce = build.ExitsAtOnce
	ignoresTerm = build.IgnoresTerm
)

var (
	exitsOnTerm = build.ExitsOnTerm
	stopsAfter  = build.StopsAfter
	firstRun    = build.FirstRun
	pod         = build.Pod
	app         = build.App
	initStep    = build.InitStep
	sidecar     = build.Sidecar
	server      = build.Server
	policy      = build.Policy
	grace       = build.Grace
	volume      = build.Volume
	emptyDir    = build.EmptyDir
	hostPath    = build.HostPath
	shell       = build.Shell
	fromImage   = build.FromImage
	pullPolicy  = build.PullPolicy
	command     = build.Command
	args        = build.Args
	startup     = build.Startup
	readiness   = build.Readiness
	liveness    = build.Liveness
	postStart   = build.PostStart
	preStop     = build.PreStop
	env         = build.Env
	mounts      = build.Mounts
	ownPolicy   = build.OwnPolicy
	onExit      = build.OnExit
	probe       = build.Probe
	execProbe   = build.ExecProbe
	execHook    = build.ExecHook
	sleepHook   = build.SleepHook
	httpGet     = build.HTTPGet
)
