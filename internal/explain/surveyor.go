package explain

// Surveyor is the part of an xds.Server that takes a [Survey]. The server embeds it under an unexported name,
// and it has no exported method, so only Muster's own packages can reach it, by [SurveyOf].
type Surveyor struct{ take func() Survey }

// NewSurveyor returns a surveyor that calls take.
func NewSurveyor(take func() Survey) Surveyor { return Surveyor{take} }

func (s Surveyor) survey() Survey { return s.take() }

// SurveyOf returns what an xds.Server serves now.
func SurveyOf(server interface{ survey() Survey }) Survey { return server.survey() }
