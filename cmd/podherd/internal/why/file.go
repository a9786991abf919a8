package why

import (
	"fmt"
	"slices"
	"strings"

	"podherd/agent"
)

// File diagnoses a file in the manifest folder. parts are the reports on its pods, workloads and Services.
func File(file agent.ManifestFile, parts []Report) Report {
	r := Report{Subject: file.Path, Parts: parts}
	add := func(severity Severity, reason, cause string, problems []agent.ManifestProblem) {
		r.Findings = append(r.Findings, Finding{Severity: severity, Reason: reason, Cause: cause, Changes: changes(problems)})
	}
	switch state := string(file.State); {
	case file.Unsaved != "":
		r.Summary = "waits until the agent can save its state"
		add(Problem, "FileUnsaved", "The agent cannot save its state. What runs stays as it is, and catches up by itself once the disk can be written to.", file.Errors)
	case state == "Refused":
		r.Summary = "is not running"
		add(Problem, "FileRefused", "It has "+count(len(file.Errors), "error")+", and one error holds back the whole file.", file.Errors)
	case state == "Stale":
		r.Summary = "is not in force as it is now"
		add(Problem, "FileStale", "Its latest edit was not taken. Its last good version keeps running.", append(file.Errors, file.Notes...))
	case state == "Ignored":
		r.Summary = "is not running"
		add(Problem, "FileIgnored", "The agent does not load it.", file.Notes)
	case len(file.Refused) > 0:
		r.Summary = "is not all in force"
		add(Problem, "ObjectIgnored", "The agent does not act on "+strings.Join(file.Refused, ", ")+".", nil)
	case len(file.Objects) == 0:
		r.Summary = "is not running"
		add(Problem, "FileEmpty", "It holds no object that podherd acts on.", file.Notes)
	default:
		r.Summary = "is in force, with " + strings.Join(file.Objects, ", ")
	}
	unreported := slices.DeleteFunc(slices.Clone(file.Warnings), func(p agent.ManifestProblem) bool {
		return slices.ContainsFunc(parts, func(part Report) bool {
			return slices.ContainsFunc(part.Findings, func(f Finding) bool {
				return strings.HasPrefix(strings.ToLower(p.Message), strings.ToLower(strings.TrimSuffix(f.Cause, ".")))
			})
		})
	})
	if len(unreported) > 0 {
		add(Warning, "FileWarning", "It has "+count(len(unreported), "warning")+".", unreported)
	}
	return r.finish()
}

func changes(problems []agent.ManifestProblem) (all []Change) {
	for _, p := range problems {
		all = append(all, Change{File: p.File, Line: p.Line, Field: p.Field, Advice: p.Message})
	}
	return all
}

// UnlistedFile diagnoses a file that the agent does not list, given what an offline check says of it.
func UnlistedFile(checked agent.ManifestFile, folder string) Report {
	r := Report{Subject: checked.Path, Summary: "is not running", Findings: []Finding{{
		Severity: Problem, Reason: "FileElsewhere", Cause: fmt.Sprintf("The agent runs only the files that it finds in %s, and this is not one of them.", folder),
		Changes: []Change{advise("Copy it into %s.", folder)},
	}}}
	if len(checked.Errors) > 0 {
		r.Findings = append(r.Findings, Finding{Severity: Problem, Reason: "FileRefused", Cause: "It would be refused there.", Changes: changes(checked.Errors)})
	}
	return r.finish()
}

// WithFile adds to the report on an object that its file's latest edit was not taken, if that is so.
func WithFile(r Report, files []agent.ManifestFile) Report {
	path, _ := splitSource(r.Source)
	for _, file := range files {
		if file.Path == path && file.Unsaved != "" {
			r.Findings = append(r.Findings, File(file, nil).Findings[0])
		} else if file.Path == path && string(file.State) == "Stale" {
			stale := File(file, nil).Findings[0]
			stale.Cause = fmt.Sprintf("The latest edit of %s was not taken, so this is the last good version.", path)
			r.Findings = append(r.Findings, stale)
		}
	}
	return r.finish()
}

// NotYetCreated is the report on an object whose file was accepted a moment ago.
func NotYetCreated(subject string) Report {
	return Report{Subject: subject, Summary: "does not exist yet", Findings: []Finding{{
		Severity: Problem, Reason: "Starting", Cause: "Its file has been accepted, and it is about to be made.",
	}}}.finish()
}
