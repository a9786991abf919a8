package runtime

import "podherd/runtime/internal/ocispec"

func (r *Runtime) binds(run Run) ([]ocispec.Bind, error) {
	own, err := r.volumes(run.Pod).Binds(run.container())
	if err != nil {
		return nil, &Error{"CreateContainerConfigError", err}
	}
	if err := writeFile(r.messagePath(run), "", 0o666); err != nil {
		return nil, err
	}
	return append(append(r.sandboxBinds(run), own...), ocispec.Bind{Source: r.messagePath(run), Destination: run.container().TerminationMessagePath}), nil
}
