#include "ir/dim_proto.h"

namespace clusterjit {

DimProto ToProto(const Dim& dim) {
  DimProto proto;
  proto.set_constant(dim.constant());
  for (const Term& term : dim.terms()) {
    DimProto::Term& term_proto = *proto.add_terms();
    term_proto.set_coefficient(term.coefficient);
    for (const AtomPtr& atom : term.atoms) {
      DimProto::Atom& atom_proto = *term_proto.add_atoms();
      atom_proto.set_kind(static_cast<DimProto::Atom::Kind>(atom->kind));
      if (atom->kind == Atom::Kind::kSymbol) {
        atom_proto.set_symbol(atom->id);
      } else {
        *atom_proto.mutable_left() = ToProto(atom->left);
        *atom_proto.mutable_right() = ToProto(atom->right);
      }
    }
  }
  return proto;
}

Dim FromProto(const DimProto& proto) {
  Dim sum = proto.constant();
  for (const DimProto::Term& term : proto.terms()) {
    Dim product = term.coefficient();
    for (const DimProto::Atom& atom : term.atoms()) {
      const Dim left = FromProto(atom.left());
      const Dim right = FromProto(atom.right());
      switch (atom.kind()) {
        case DimProto::Atom::FLOOR_DIV:
          product *= FloorDiv(left, right);
          break;
        case DimProto::Atom::MIN:
          product *= Min(left, right);
          break;
        case DimProto::Atom::MAX:
          product *= Max(left, right);
          break;
        default:
          product *= Dim::Symbol(atom.symbol(), /*nonnegative=*/false);
      }
    }
    sum += product;
  }
  return sum;
}

}  // namespace clusterjit
