package explain

import "github.com/muster/muster/internal/model/merged"

// These give a [Caller]'s ruling without the cost of listing routes, for those who ask about many.

// RulingOnService is for a call from one service to another, with the default request.
func RulingOnService(survey Survey, caller, to *merged.Service) Ruling {
	in := &inquiry{Facts: Facts{Survey: survey}, patterns: patterns{}}
	_, destinations := in.waysOfService(caller, leadsTo(to), nil)
	if len(destinations) == 0 {
		destinations = append(destinations, survey.FromService(caller, to))
	}
	return in.ruleByDefault(destinations...)
}

// RulingOnFleet is the same for a call from a gateway fleet.
func RulingOnFleet(survey Survey, fleet string, to *merged.Service) Ruling {
	return (&inquiry{patterns: patterns{}}).ruleByDefault(survey.FromFleet(fleet, to))
}

func (in *inquiry) ruleByDefault(destinations ...Destination) Ruling {
	m, _ := Question{}.call() // Only what a question gives can be malformed.
	return in.rule(destinations, m)
}
