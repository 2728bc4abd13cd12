package manualtest

import (
	"strings"
	"testing"

	"mvdan.cc/sh/v3/syntax"
)

// Command is a simple command of a script.
type Command struct {
	// Words have lost their quotes. What the shell would expand is left as it is written.
	Words      []string
	Background bool
}

// Commands parses a shell script, and runs nothing. Of a transcript it takes the lines after "$ ".
func (b Block) Commands(tb testing.TB) (commands []Command) {
	tb.Helper()
	script := b.Text
	if b.Language == "console" {
		script = typed(script)
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(script), b.Place)
	if err != nil {
		tb.Errorf("not a shell script: %v", err)
		return nil
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		if statement, ok := node.(*syntax.Stmt); ok {
			if call, ok := statement.Cmd.(*syntax.CallExpr); ok && len(call.Args) > 0 {
				command := Command{Background: statement.Background}
				for _, word := range call.Args {
					command.Words = append(command.Words, unquoted(word.Parts, script))
				}
				commands = append(commands, command)
			}
		}
		return true
	})
	return commands
}

func typed(transcript string) string {
	var script strings.Builder
	continues := false
	for line := range strings.Lines(transcript) {
		if command, prompted := strings.CutPrefix(line, "$ "); prompted || continues {
			script.WriteString(command)
			continues = strings.HasSuffix(line, "\\\n")
		}
	}
	return script.String()
}

func unquoted(parts []syntax.WordPart, script string) string {
	var all strings.Builder
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			all.WriteString(part.Value)
		case *syntax.SglQuoted:
			all.WriteString(part.Value)
		case *syntax.DblQuoted:
			all.WriteString(unquoted(part.Parts, script))
		default:
			all.WriteString(script[part.Pos().Offset():part.End().Offset()])
		}
	}
	return all.String()
}
