package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/muster/muster/internal/explain"
)

var loadHeadings = []string{"REQ/S", "REQUESTS", "ERRORS", "P50", "P95", "P99"}

// top describes traffic: first what the numbers cover, so that a short screen still shows that.
func (t terminal) top(v topView) string {
	text := printable(fmt.Sprintf("The last %s. %s", seconds(v.WindowSeconds), v.coverage)) + "\n\n"
	services := newTable(slices.Concat([]string{"SERVICE"}, loadHeadings, []string{"FAILURE"})...)
	for _, s := range v.Services {
		services.add(s.colour(), slices.Concat([]string{s.Service}, s.cells(), []string{s.Failure})...)
	}
	services.dropUnless(slices.ContainsFunc(v.Services, func(s topService) bool { return s.Failure != "" }), "FAILURE")
	if len(v.Services) == 0 {
		text += "No request has been reported.\n"
	} else {
		text += services.highlight(t, "ERRORS")
	}
	if len(v.Instances) > 0 {
		text += "\n" + t.topInstances(v.Instances)
	}
	if v.isOfOne && len(v.Callers) > 0 {
		callers := newTable(slices.Concat([]string{"CALLER", "KIND"}, loadHeadings)...)
		for _, c := range v.Callers {
			callers.add(c.colour(), slices.Concat([]string{c.Name, c.Kind}, c.cells())...)
		}
		text += "\n" + callers.highlight(t, "ERRORS")
	}
	return text
}

var stateColours = map[explain.State]colour{explain.StateOK: green, explain.StateDegraded: yellow, explain.StateFailing: red}

func (t terminal) topInstances(instances []topInstance) string {
	list := newTable(slices.Concat([]string{"INSTANCE", "NODE", "ADDRESS"}, loadHeadings, []string{"ENVOY"})...)
	for _, i := range instances {
		cells := i.cells()
		if !i.Known {
			clear(cells)
		}
		list.add(stateColours[i.Envoy.State], slices.Concat([]string{i.ID, i.Node, i.Address}, cells, []string{cmp.Or(i.whyNone, i.Envoy.Reason)})...)
	}
	return list.highlight(t, "ENVOY")
}

func (l topLoad) cells() []string {
	digits := 1
	if l.Rate > 0 && l.Rate < 0.1 {
		digits = 3
	}
	return []string{
		strconv.FormatFloat(l.Rate, 'f', digits, 64), strconv.FormatUint(l.Requests, 10), errorsCell(l.Errors, l.Requests),
		latencyCell(l.P50), latencyCell(l.P95), latencyCell(l.P99),
	}
}

func (l topLoad) colour() colour {
	switch l.Errors {
	case 0:
		return green
	case l.Requests:
		return red
	}
	return yellow
}

func errorsCell(errors, requests uint64) string {
	if errors == 0 {
		return "0"
	}
	return fmt.Sprintf("%d (%s)", errors, explain.Percent(float64(errors)/float64(max(requests, errors))))
}

// latencyCell is empty for a latency that is not known.
func latencyCell(seconds *float64) string {
	switch {
	case seconds == nil:
		return ""
	case *seconds < 0.01:
		return fmt.Sprintf("%.1fms", *seconds*1000)
	case *seconds < 1:
		return fmt.Sprintf("%.0fms", *seconds*1000)
	}
	return fmt.Sprintf("%.1fs", *seconds)
}

func seconds(count float64) time.Duration { return time.Duration(count) * time.Second }

// trafficCells returns an instance's requests and errors, which are empty if they are not known.
func trafficCells(t *explain.Traffic) (requests, errors string) {
	if t == nil {
		return "", ""
	}
	return strconv.FormatUint(t.Requests, 10), errorsCell(t.Errors, t.Requests)
}

// verdictCell is short for the commonest verdict, which is none.
func verdictCell(v explain.Verdict) string {
	if v.State == explain.StateUnknown && !v.Usable {
		return string(explain.StateUnknown)
	}
	return v.Reason
}

// isReported reports whether anything is known of an instance's traffic. Either argument may be nil.
func isReported(t *explain.Traffic, v *explain.Verdict) bool {
	return t != nil || v != nil && (v.Usable || v.State.Compare(explain.StateUnknown) > 0)
}

func dropTrafficUnless(wanted bool, t *table) {
	for _, heading := range []string{"REQUESTS", "ERRORS", "ENVOY"} {
		t.dropUnless(wanted, heading)
	}
}
