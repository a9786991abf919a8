package main

import (
	"errors"
	"fmt"
	"go/types"
)

// inline copies a package's exported API, and makes every internal type that
// it exposes an unexported type of the copy. apidiff compares those by their
// fields and methods, whatever their names.
func inline(original *types.Package) (*types.Package, error) {
	c := copier{from: original, to: types.NewPackage(original.Path(), original.Name()), copies: map[*types.Named]*types.Named{}}
	for _, name := range original.Scope().Names() {
		if object := original.Scope().Lookup(name); object.Exported() {
			c.to.Scope().Insert(c.object(object))
		}
	}
	return c.to, c.err
}

type copier struct {
	from, to *types.Package
	copies   map[*types.Named]*types.Named
	err      error
}

func (c *copier) object(object types.Object) types.Object {
	at, name, t := object.Pos(), object.Name(), c.typ(object.Type())
	switch object := object.(type) {
	case *types.Const:
		return types.NewConst(at, c.to, name, t, object.Val())
	case *types.Func:
		return types.NewFunc(at, c.to, name, t.(*types.Signature))
	case *types.TypeName:
		if object.IsAlias() {
			return types.NewTypeName(at, c.to, name, t)
		}
		return t.(*types.Named).Obj()
	default:
		return types.NewVar(at, c.to, name, t)
	}
}

func (c *copier) typ(t types.Type) types.Type {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		return c.named(t)
	case *types.Pointer:
		return types.NewPointer(c.typ(t.Elem()))
	case *types.Slice:
		return types.NewSlice(c.typ(t.Elem()))
	case *types.Array:
		return types.NewArray(c.typ(t.Elem()), t.Len())
	case *types.Map:
		return types.NewMap(c.typ(t.Key()), c.typ(t.Elem()))
	case *types.Chan:
		return types.NewChan(t.Dir(), c.typ(t.Elem()))
	case *types.Signature:
		if t.TypeParams().Len() > 0 {
			return c.refuseGeneric(t)
		}
		return types.NewSignatureType(nil, nil, nil, c.tuple(t.Params()), c.tuple(t.Results()), t.Variadic())
	case *types.Struct:
		return c.structure(t)
	case *types.Interface:
		var methods []*types.Func
		for m := range t.Methods() {
			methods = append(methods, c.method(m, nil))
		}
		return types.NewInterfaceType(methods, nil).Complete()
	default:
		return t
	}
}

func (c *copier) named(t *types.Named) types.Type {
	home := t.Obj().Pkg()
	switch {
	case home == nil || home != c.from && !isInternal(home.Path()):
		return c.instance(t)
	case t.TypeParams().Len() > 0:
		return c.refuseGeneric(t)
	case c.copies[t] != nil:
		return c.copies[t]
	}
	name := t.Obj().Name()
	if home != c.from {
		name = home.Name() + "." + name // begins in lower case, and so is unexported
	}
	copied := types.NewNamed(types.NewTypeName(t.Obj().Pos(), c.to, name, nil), nil, nil)
	c.copies[t] = copied // before the fields, which may refer to it
	copied.SetUnderlying(c.typ(t.Underlying()))
	for m := range t.Methods() {
		var receiver types.Type = copied
		if _, byPointer := m.Signature().Recv().Type().(*types.Pointer); byPointer {
			receiver = types.NewPointer(copied)
		}
		copied.AddMethod(c.method(m, types.NewVar(m.Pos(), c.to, "", receiver)))
	}
	return copied
}

// instance keeps a type of another package. apidiff would ignore its type
// arguments, as in iter.Seq[images.Info], so they become the fields of a struct.
func (c *copier) instance(t *types.Named) types.Type {
	if t.TypeArgs().Len() == 0 {
		return t
	}
	fields := []*types.Var{types.NewField(0, c.to, "Generic", t.Origin(), false)}
	for argument := range t.TypeArgs().Types() {
		fields = append(fields, types.NewField(0, c.to, fmt.Sprint("Argument", len(fields)), c.typ(argument), false))
	}
	return types.NewStruct(fields, nil)
}

// refuseGeneric fails the run, since an uncopied type would be compared by name alone.
func (c *copier) refuseGeneric(t types.Type) types.Type {
	c.err = errors.Join(c.err, fmt.Errorf("%s has type parameters, which test/apidiff cannot compare", t))
	return t
}

func (c *copier) method(m *types.Func, receiver *types.Var) *types.Func {
	s := m.Signature()
	params, results := s.Params(), s.Results()
	if m.Exported() {
		params, results = c.tuple(params), c.tuple(results)
	}
	return types.NewFunc(m.Pos(), c.to, m.Name(), types.NewSignatureType(receiver, nil, nil, params, results, s.Variadic()))
}

func (c *copier) structure(t *types.Struct) *types.Struct {
	var fields []*types.Var
	var tags []string
	for i := range t.NumFields() {
		field := t.Field(i)
		if field.Exported() || field.Embedded() {
			field = types.NewField(field.Pos(), c.to, field.Name(), c.typ(field.Type()), field.Embedded())
		}
		fields, tags = append(fields, field), append(tags, t.Tag(i))
	}
	return types.NewStruct(fields, tags)
}

func (c *copier) tuple(t *types.Tuple) *types.Tuple {
	var variables []*types.Var
	for v := range t.Variables() {
		variables = append(variables, types.NewVar(v.Pos(), c.to, v.Name(), c.typ(v.Type())))
	}
	return types.NewTuple(variables...)
}
