package merged

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
)

// Digest returns a hash that is equal on replicas which have concluded the same of a service. It leaves out what
// follows from a replica's own past, and the wording of reasons and problems.
func (s *Service) Digest() (string, error) {
	content := *s
	content.Seniority, content.Problems = Seniority{}, nil
	content.Endpoints, content.Backends = withoutReasons(s.Endpoints), slices.Clone(s.Backends)
	for i := range content.Backends {
		content.Backends[i].Endpoints = withoutReasons(content.Backends[i].Endpoints)
	}
	hash := sha256.New()
	if err := json.NewEncoder(hash).Encode(content); err != nil { //nolint:musttag // Nobody reads it.
		return "", fmt.Errorf("service %s: %w", s.Name, err)
	}
	return hex.EncodeToString(hash.Sum(nil)[:8]), nil
}

func withoutReasons(endpoints []Endpoint) (bare []Endpoint) {
	for _, e := range endpoints {
		e.Reason = ""
		bare = append(bare, e)
	}
	return bare
}
