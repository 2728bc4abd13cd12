package page

// entry is a line of the menu, and perhaps a tile of the overview.
type entry struct {
	View, Label string
	Tally       tally
	// Remark follows the number of those in trouble.
	Remark string
}

// Tone is the colour of the entry's count. Most lists always have something in trouble, so only that of problems stands out.
func (e entry) Tone() tone {
	switch {
	case e.View != problemRows.view:
		return idle
	case e.Tally.Bad > 0:
		return bad
	}
	return warn
}

// Tiles returns the tiles of the overview.
func (v *visit) Tiles() []entry {
	return []entry{
		{"services", "Services", v.Tally.Services, "in trouble"},
		{"instances", "Instances", v.Tally.Instances, "not serving"},
		{"routes", "Routes", v.Tally.Routes, "not forwarding"},
		{"proxies", "Proxies", v.Tally.Proxies, "not up to date"},
	}
}

// Menu returns the lines of the menu.
func (v *visit) Menu() []entry {
	return append(append([]entry{{View: "overview", Label: "Overview"}}, v.Tiles()...),
		entry{View: "problems", Label: "Problems", Tally: v.Tally.Problems},
		entry{View: "map", Label: "Map"}, entry{View: "explain", Label: "Explain"}, entry{View: "changes", Label: "Changes"})
}
