package node

import (
	"log/slog"
	"os"
)

// avoidOOMKiller does what the systemd unit does, for an agent that something else has
// started. The log keeper, the name server and a private containerd inherit the score.
func avoidOOMKiller(logger *slog.Logger) {
	if err := os.WriteFile("/proc/self/oom_score_adj", []byte("-999"), 0); err != nil {
		logger.Debug("cannot lower the agent's OOM score", "reason", err) // as inside a container
	}
}
