// Package yamlfile reads the YAML and JSON files that users write, into structs with yaml tags.
//
// It is lenient about form and strict about meaning. Encodings, line endings, quoted numbers and
// a single value where a list belongs all read the same as a clean file. An unknown key or a bad
// value is an [Error] with its line and field.
package yamlfile

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

// ErrEmpty is the cause of an [Error] for a file with no content.
var ErrEmpty = errors.New("the file is empty")

// Position is a place in a file. A struct with an untagged field of this type is told its own.
type Position struct {
	File string
	Line int
	// Field is a path such as services[1].instances[0].
	Field string
}

// NoBlanks makes an empty value a mistake, anywhere within the struct that embeds it. It is for keys
// that would leave something open by being absent, as a failed template might have them. For a single
// key, the field tag null:"refused" does the same, but lets an empty string or list pass.
type NoBlanks struct{}

// Errorf returns an [Error] at this position.
func (p Position) Errorf(format string, args ...any) error {
	return &Error{Position: p, Err: fmt.Errorf(format, args...)}
}

// Key is the position of one of the keys here, as far as that is known.
func (p Position) Key(key string) Position {
	p.Field = join(p.Field, key)
	return p
}

// Error is a mistake in a file.
type Error struct {
	Position
	Err error
}

func (e *Error) Error() string {
	place := e.File
	if e.Line > 0 {
		place += fmt.Sprintf(":%d", e.Line)
	}
	if e.Field != "" {
		place += ": " + e.Field
	}
	return place + ": " + e.Err.Error()
}

func (e *Error) Unwrap() error { return e.Err }

// Decode reads the content of the named file into a struct. Fields that it lacks keep their values.
func Decode[T any](name string, data []byte, into *T) error {
	text, line, err := normalize(data)
	if err != nil {
		return &Error{Position{File: name, Line: line}, err}
	}
	root, err := parse(name, text)
	if err != nil {
		return err
	}
	d := &decoder{file: name, anchors: anchorsOf(root), budget: len(text) + aliasAllowance}
	return d.decode(root, reflect.ValueOf(into).Elem(), "")
}

func parse(name, text string) (root ast.Node, err error) {
	tokens := tokenize(text)
	if err := checkShape(name, tokens); err != nil {
		return nil, err
	}
	file, err := parser.Parse(tokens, 0)
	if syntax, ok := errors.AsType[yaml.Error](err); ok && syntax.GetToken() != nil {
		line := syntax.GetToken().Position.Line
		return nil, Position{File: name, Line: line}.Errorf("not valid YAML or JSON: %s%s", syntax.GetMessage(), syntaxHint(text, line))
	} else if err != nil {
		return nil, Position{File: name}.Errorf("not valid YAML or JSON: %w", err)
	}
	for _, document := range file.Docs {
		switch document.Body.(type) {
		case nil, *ast.CommentGroupNode, *ast.DirectiveNode, *ast.NullNode:
			continue
		}
		if root != nil {
			return nil, Position{File: name, Line: lineOf(document.Body)}.Errorf("a second document starts here: put it in a file of its own")
		}
		root = document.Body
	}
	if root == nil {
		return nil, &Error{Position{File: name}, ErrEmpty}
	}
	return root, nil
}

// tokenize leaves out empty documents: go-yaml v1.19 silently drops all that follows one.
func tokenize(text string) (tokens token.Tokens) {
	previous := token.UnknownType
	for _, next := range lexer.Tokenize(text) {
		if next.Type == token.CommentType || next.Type == token.DocumentHeaderType && previous == next.Type {
			continue
		}
		tokens, previous = append(tokens, next), next.Type
	}
	return rejoinColons(tokens)
}

// rejoinColons mends go-yaml v1.19, which splits the text in {urls: [host:80]} at its colon.
func rejoinColons(tokens token.Tokens) (joined token.Tokens) {
	isPlain := func(t *token.Token) bool { return t.Indicator == token.NotIndicator }
	var open []token.Type
	for i := 0; i < len(tokens); i++ {
		switch t := tokens[i]; t.Type {
		case token.SequenceStartType, token.MappingStartType:
			open = append(open, t.Type)
		case token.SequenceEndType, token.MappingEndType:
			open = open[:max(0, len(open)-1)]
		case token.MappingValueType:
			if len(open) == 0 || open[len(open)-1] != token.SequenceStartType || i+1 == len(tokens) {
				break
			}
			left, right := joined[len(joined)-1], tokens[i+1]
			if isPlain(left) && isPlain(right) && strings.HasSuffix(left.Origin, left.Value) && strings.HasPrefix(right.Origin, right.Value) {
				left.Type, left.Value, left.Origin = token.StringType, left.Value+":"+right.Value, left.Origin+":"+right.Origin
				i++
				continue
			}
		}
		joined = append(joined, tokens[i])
	}
	return joined
}

// syntaxHint names the common mistakes that the parser describes in its own terms.
func syntaxHint(text string, line int) string {
	rows := strings.Split(text, "\n")
	if line < 1 || line > len(rows) {
		return ""
	}
	switch row := rows[line-1]; {
	case strings.HasPrefix(strings.TrimSpace(row), "//"):
		return " (comments start with #)"
	case strings.HasPrefix(strings.TrimLeft(row, " "), "\t") && !strings.HasPrefix(text, "{"):
		return " (indent with spaces, not tabs)"
	}
	return ""
}
