package marathon

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
)

const (
	taskRunning = "TASK_RUNNING"
	// defaultReadinessTimeout is Marathon's own.
	defaultReadinessTimeout = 10 * time.Second
	// readinessMargin is the time for a result to show in Marathon's answers once its check has ended.
	readinessMargin = 5 * time.Second
)

// health is what a task's health checks say, taken together.
type health int

const (
	healthUnknown health = iota
	pending
	healthy
	unhealthy
)

// checkState is what a task's health and readiness checks have said. Results live in the leader's memory and are blank
// after an election, so the last state stands in for missing ones.
type checkState struct {
	health health
	ready  bool
	// checkedSince is when the present leader began to check the task's readiness. It is zero until the task runs.
	checkedSince time.Time
}

// nextCheckState updates a task's state with the results of one read.
func nextCheckState(app *wireApp, task *wireTask, last checkState, now time.Time) checkState {
	state := checkState{health: nextHealth(app, task, last.health), checkedSince: last.checkedSince}
	if state.checkedSince.IsZero() && task.running() {
		state.checkedSince = now
		if started, err := time.Parse(time.RFC3339Nano, task.StartedAt); err == nil && started.Before(now) {
			state.checkedSince = started
		}
	}
	// Each step of a deployment wipes the results of the one before, and starts only once those have
	// passed. So a task is ready if a failing result would have shown by now, and there is none.
	overdue := !state.checkedSince.IsZero() && now.Sub(state.checkedSince) >= app.readinessTimeout()+readinessMargin
	state.ready = isReady(app, task, last.ready || overdue)
	return state
}

// nextHealth sums up the results of a task's health checks. Where some are missing, the last health stays.
func nextHealth(app *wireApp, task *wireTask, last health) health {
	passed := 0
	for _, result := range task.HealthResults {
		switch {
		case result.Alive == nil:
		case *result.Alive:
			passed++
		default:
			return unhealthy
		}
	}
	// A task from before the last change of definition ran other checks, or none.
	version := milliseconds(task.Version)
	outdated := version != 0 && version < milliseconds(app.VersionInfo.LastConfigChangeAt)
	switch {
	case passed >= len(app.HealthChecks), outdated && passed > 0, outdated && last == healthUnknown:
		return healthy
	case last == healthUnknown:
		return pending
	}
	return last
}

// isReady reports whether a task has passed its readiness checks, or need not.
func isReady(app *wireApp, task *wireTask, readyWithNoResult bool) bool {
	if !app.awaitsReadiness() {
		return true
	}
	checked := false
	for _, result := range app.ReadinessResults {
		if result.TaskID == task.ID {
			if !result.Ready {
				return false
			}
			checked = true
		}
	}
	return checked || readyWithNoResult || task.Version != app.Version
}

// awaitsReadiness reports whether readiness checks run, which they do only during a deployment.
func (a *wireApp) awaitsReadiness() bool {
	return len(a.Deployments) > 0 && len(a.ReadinessChecks) > 0
}

// readinessTimeout is the longest that one of the app's readiness checks may take.
func (a *wireApp) readinessTimeout() (longest time.Duration) {
	for _, check := range a.ReadinessChecks {
		longest = max(longest, cmp.Or(time.Duration(check.Timeout)*time.Second, defaultReadinessTimeout))
	}
	return longest
}

// running reports whether the task runs. Before Marathon 1.1.2 most tasks have no state, only a start time.
func (t *wireTask) running() bool {
	return t.State == taskRunning || t.State == "" && t.StartedAt != ""
}

// unseen reports whether the task ran when Mesos lost touch with its agent. Before Marathon 1.4, that is TASK_LOST.
func (t *wireTask) unseen() bool {
	return t.StartedAt != "" && (t.State == "TASK_UNREACHABLE" || t.State == "TASK_LOST")
}

// conditions are what keeps the task from getting traffic on any port.
func (state checkState) conditions(task *wireTask) []catalog.Condition {
	switch {
	case task.invalid != "":
		return []catalog.Condition{critical("the task cannot be used: " + task.invalid)}
	case task.State == "" && !task.running():
		return []catalog.Condition{critical("the task has not started")}
	case !task.running() && !task.unseen():
		return []catalog.Condition{critical(fmt.Sprintf("the task is %.40s", task.State))}
	}
	var conditions []catalog.Condition
	if task.unseen() {
		conditions = append(conditions, catalog.Condition{Health: catalog.Critical, Reason: "the task is " + task.State, Unseen: true})
	}
	switch state.health {
	case unhealthy:
		failing := catalog.Condition{Health: catalog.Critical, Reason: "a health check is failing", OwnCheck: true}
		for _, result := range task.HealthResults {
			if result.Alive != nil && !*result.Alive {
				failing.Output = remote.CheckOutput(result.LastFailureCause)
			}
		}
		conditions = append(conditions, failing)
	case pending:
		conditions = append(conditions, catalog.Condition{Health: catalog.Critical, Reason: "a health check has no result yet", OwnCheck: true})
	}
	if !state.ready {
		conditions = append(conditions, critical("the task has not passed its readiness check"))
	}
	return conditions
}

func critical(reason string) catalog.Condition {
	return catalog.Condition{Health: catalog.Critical, Reason: reason}
}

// milliseconds returns a version's Unix time, or 0 for anything but a timestamp after 1970.
func milliseconds(version string) uint64 {
	at, err := time.Parse(time.RFC3339Nano, version)
	if since := at.UnixMilli(); err == nil && since > 0 {
		return uint64(since)
	}
	return 0
}

// checkOf returns the first network health check that may be meant for the port with this index.
func (a *wireApp) checkOf(index int) catalog.AppCheck {
	for _, check := range slices.Concat(a.HealthChecks, a.silentChecks) {
		if check.Protocol != "COMMAND" && (check.Port != 0 || check.PortIndex == index) {
			return catalog.AppCheck{
				Protocol: cmp.Or(check.Protocol, "HTTP"), Path: check.Path,
				Interval: time.Duration(check.Interval) * time.Second, Timeout: time.Duration(check.Timeout) * time.Second,
			}
		}
	}
	return catalog.AppCheck{}
}
