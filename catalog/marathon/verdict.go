package marathon

import (
	"fmt"
	"time"

	"github.com/muster/muster/catalog"
)

const taskRunning = "TASK_RUNNING"

type health int

const (
	neverJudged health = iota
	pending
	healthy
	unhealthy
)

// verdict is what a task's checks have said. Results live in the leader's memory and are blank
// after an election, so the last verdict stands in for missing ones.
type verdict struct {
	health health
	ready  bool
}

func judge(app *wireApp, task *wireTask, last verdict) verdict {
	return verdict{health: judgeHealth(app, task, last.health), ready: judgeReadiness(app, task, last.ready)}
}

func judgeHealth(app *wireApp, task *wireTask, last health) health {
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
	outdated := before(task.Version, app.VersionInfo.LastConfigChangeAt)
	switch {
	case passed >= len(app.HealthChecks), outdated && passed > 0:
		return healthy
	case last != neverJudged:
		return last
	case outdated:
		return healthy
	}
	return pending
}

func judgeReadiness(app *wireApp, task *wireTask, wasReady bool) bool {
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
	return checked || wasReady || task.Version != app.Version
}

// awaitsReadiness reports whether readiness checks run, which they do only during a deployment.
func (a *wireApp) awaitsReadiness() bool {
	return len(a.Deployments) > 0 && len(a.ReadinessChecks) > 0
}

// running allows the one good state. Before Marathon 1.1.2 most tasks have none.
func (t *wireTask) running() bool {
	return t.State == taskRunning || t.State == "" && t.StartedAt != ""
}

// conditions are what keeps the task from getting traffic on any port.
func (v verdict) conditions(task *wireTask) []catalog.Condition {
	switch {
	case task.flaw != "":
		return []catalog.Condition{critical("the task cannot be used: " + task.flaw)}
	case task.State == "" && !task.running():
		return []catalog.Condition{critical("the task has not started")}
	case !task.running():
		return []catalog.Condition{critical(fmt.Sprintf("the task is %.40s", task.State))}
	}
	var conditions []catalog.Condition
	switch v.health {
	case unhealthy:
		conditions = append(conditions, catalog.Condition{Health: catalog.Critical, Reason: "a health check is failing", OwnCheck: true})
	case pending:
		conditions = append(conditions, catalog.Condition{Health: catalog.Critical, Reason: "a health check has no result yet", OwnCheck: true})
	}
	if !v.ready {
		conditions = append(conditions, critical("the task has not passed its readiness check"))
	}
	return conditions
}

func critical(reason string) catalog.Condition {
	return catalog.Condition{Health: catalog.Critical, Reason: reason}
}

// before compares two versions, which are timestamps. It is false if either is unknown.
func before(a, b string) bool {
	return milliseconds(a) != 0 && milliseconds(a) < milliseconds(b)
}

// milliseconds is 0 for anything but a timestamp after 1970.
func milliseconds(version string) uint64 {
	at, err := time.Parse(time.RFC3339Nano, version)
	if since := at.UnixMilli(); err == nil && since > 0 {
		return uint64(since)
	}
	return 0
}
