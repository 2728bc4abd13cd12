package saved

import (
	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/problem"
)

// Upgrade types what earlier releases, such as 217d54d, saved only as text. The texts here are theirs, and never change.
func (s *State) Upgrade() {
	for _, source := range s.Sources {
		for _, hold := range source.Holds {
			for _, instance := range hold.Service.Instances {
				upgradeConditions(instance.Conditions)
			}
			for _, proxy := range hold.Service.Proxies {
				upgradeConditions(proxy.Conditions)
			}
		}
		if source.Access == nil {
			continue
		}
		for i, p := range source.Access.Problems {
			if p.Subject == "intentions" {
				source.Access.Problems[i].About = problem.Intentions()
			}
		}
	}
}

func upgradeConditions(conditions []catalog.Condition) {
	for i := range conditions {
		switch conditions[i].Reason {
		case "it has left its catalog, and its removal is held":
			conditions[i].Kind = catalog.ConditionHeld
		case "it is no longer kept as a last resort":
			conditions[i].Kind = catalog.ConditionExpired
		}
	}
}
