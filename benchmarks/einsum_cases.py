"""The equations of the einsum table."""

from typing import NamedTuple


class Equation(NamedTuple):
    text: str
    sizes: str  # For example "ij=512 k=16".

    def shapes(self) -> list[tuple[int, ...]]:
        groups = (group.split("=") for group in self.sizes.split())
        extents = {letter: int(size) for letters, size in groups for letter in letters}
        terms = self.text.partition("->")[0].split(",")
        return [tuple(extents[letter] for letter in term) for term in terms]


EQUATIONS = {
    # The graphs of the `einsum` suite, and mlprodict's examples.
    "abc_cd": Equation("abc,cd->abd", "a=200 bcd=20"),
    "abc_cd_20": Equation("abc,cd->abd", "abcd=20"),
    "cab_cd_20": Equation("cab,cd->ad", "abcd=20"),
    "attention": Equation("bsnh,btnh->bnts", "b=4 st=128 n=12 h=64"),
    "chain": Equation("ij,jk,kl,lm->im", "ikl=512 j=16 m=8"),
    # Matrices.
    "matmul_4": Equation("ij,jk->ik", "ijk=4"),
    "matmul_512": Equation("ij,jk->ik", "ijk=512"),
    "gram": Equation("ki,kj->ij", "k=32768 ij=16"),
    "batched_3": Equation("bij,bjk->bik", "b=20000 ijk=3"),
    "batched_8": Equation("bij,bjk->bik", "b=4096 ijk=8"),
    "batched_32": Equation("bij,bkj->bik", "b=256 ijk=32"),
    "batched_matvec": Equation("bij,bj->bi", "b=10000 ij=6"),
    "outer": Equation("i,j->ij", "ij=1024"),
    "batched_outer": Equation("bi,bj->bij", "b=2048 ij=16"),
    "hadamard": Equation("ij,ij->ij", "ij=512"),
    "inner": Equation("ij,ij->", "ij=1024"),
    "trace": Equation("ii->", "i=1000"),
    "trace_of_product": Equation("ij,ji->", "ij=500"),
    "bilinear": Equation("bi,ij,bj->b", "b=2048 ij=128"),
    "bilinear_layer": Equation("bi,oij,bj->bo", "b=256 ij=64 o=32"),
    # Tensor networks.
    "mps_overlap": Equation("ab,asc,bsd->cd", "abcd=128 s=2"),
    "dmrg_environment": Equation("awb,asc,wstx,btd->cxd", "abcd=96 wx=5 st=2"),
    "tensor_renormalization": Equation("aij,bjk,ckl,dli->abcd", "abcdijkl=16"),
    "mttkrp": Equation("ijk,jr,kr->ir", "ijk=100 r=16"),
    "tucker": Equation("ijk,ia,jb,kc->abc", "ijk=96 abc=24"),
    # Quantum chemistry.
    "integral_transform": Equation("pqrs,pi,qj,rk,sl->ijkl", "pqrsijkl=28"),
    "exchange_matrix": Equation("prqs,rs->pq", "pqrs=36"),
    "ccsd_ladder": Equation("abcd,ijcd->ijab", "abcd=36 ij=10"),
    "ccsd_ring": Equation("ikac,kbcj->ijab", "abc=40 ijk=10"),
    "ccsd_triples": Equation("ijae,ekbc->ijkabc", "abce=18 ijk=6"),
}
