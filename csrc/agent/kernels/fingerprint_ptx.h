// `make kernels` generates this from fingerprint.cu. Do not edit it.
// The digest of its sources: f6eddf6d6f4bd02af0c4c746273d582f
#pragma once

namespace gdb_torch {

inline constexpr char kFingerprintPtx[] = R"ptx(
.version 6.0
.target sm_50
.address_size 64
	// .globl	gdb_torch_few_fingerprints
.visible .entry gdb_torch_few_fingerprints(
	.param .align 8 .b8 gdb_torch_few_fingerprints_param_0[16],
	.param .align 8 .b8 gdb_torch_few_fingerprints_param_1[1080]
)
{
	.reg .pred 	%p<27>;
	.reg .b32 	%r<38>;
	.reg .b64 	%rd<171>;
	mov.b64 	%rd62, gdb_torch_few_fingerprints_param_1;
	ld.param.u64 	%rd61, [gdb_torch_few_fingerprints_param_0+8];
	ld.param.u64 	%rd60, [gdb_torch_few_fingerprints_param_0];
	mov.u32 	%r2, %ctaid.y;
	cvt.u64.u32 	%rd2, %r2;
	mov.u32 	%r3, %ctaid.x;
	cvt.u64.u32 	%rd3, %r3;
	mul.wide.u32 	%rd63, %r2, 360;
	add.s64 	%rd64, %rd62, %rd63;
	add.s64 	%rd4, %rd64, 344;
	ld.param.u64 	%rd5, [%rd64+344];
	setp.le.u64 	%p1, %rd5, %rd3;
	@%p1 bra 	$L__BB0_28;
	mov.u32 	%r4, %ntid.x;
	cvt.u64.u32 	%rd66, %r4;
	mul.lo.s64 	%rd6, %rd5, %rd66;
	mul.lo.s64 	%rd67, %rd3, %rd66;
	mov.u32 	%r1, %tid.x;
	cvt.u64.u32 	%rd68, %r1;
	add.s64 	%rd155, %rd67, %rd68;
	ld.param.u64 	%rd8, [%rd4+-328];
	mov.u64 	%rd170, 0;
	setp.ge.u64 	%p2, %rd155, %rd8;
	@%p2 bra 	$L__BB0_25;
	ld.param.u64 	%rd9, [%rd4+-320];
	setp.gt.u64 	%p3, %rd9, 1;
	mul.lo.s64 	%rd69, %rd2, 360;
	add.s64 	%rd70, %rd62, %rd69;
	mul.lo.s64 	%rd71, %rd9, 24;
	add.s64 	%rd72, %rd70, %rd71;
	ld.param.u64 	%rd10, [%rd72+16];
	ld.param.u64 	%rd73, [%rd4+-344];
	cvta.to.global.u64 	%rd11, %rd73;
	ld.param.u64 	%rd12, [%rd4+-336];
	ld.param.u64 	%rd13, [%rd72+24];
	@%p3 bra 	$L__BB0_11;
	bra.uni 	$L__BB0_3;
$L__BB0_11:
	add.s64 	%rd27, %rd70, 48;
	mov.u64 	%rd101, 0;
	mov.u64 	%rd170, %rd101;
$L__BB0_12:
	mov.u64 	%rd163, 1;
	mov.u64 	%rd162, %rd27;
	mov.u64 	%rd164, %rd101;
	mov.u64 	%rd165, %rd155;
	mov.u64 	%rd166, %rd101;
$L__BB0_13:
	.pragma "nounroll";
	ld.param.u64 	%rd37, [%rd162+-16];
	or.b64  	%rd107, %rd165, %rd37;
	and.b64  	%rd108, %rd107, -4294967296;
	setp.eq.s64 	%p9, %rd108, 0;
	@%p9 bra 	$L__BB0_15;
	div.u64 	%rd38, %rd165, %rd37;
	mul.lo.s64 	%rd109, %rd38, %rd37;
	sub.s64 	%rd168, %rd165, %rd109;
	mov.u64 	%rd165, %rd38;
	bra.uni 	$L__BB0_16;
$L__BB0_15:
	cvt.u32.u64 	%r5, %rd37;
	cvt.u32.u64 	%r6, %rd165;
	div.u32 	%r7, %r6, %r5;
	mul.lo.s32 	%r8, %r7, %r5;
	sub.s32 	%r9, %r6, %r8;
	cvt.u64.u32 	%rd165, %r7;
	cvt.u64.u32 	%rd168, %r9;
$L__BB0_16:
	ld.param.u64 	%rd110, [%rd162+-8];
	mul.lo.s64 	%rd111, %rd110, %rd168;
	add.s64 	%rd166, %rd111, %rd166;
	ld.param.u64 	%rd112, [%rd162];
	mul.lo.s64 	%rd113, %rd112, %rd168;
	add.s64 	%rd164, %rd113, %rd164;
	add.s64 	%rd162, %rd162, 24;
	add.s64 	%rd163, %rd163, 1;
	setp.lt.u64 	%p10, %rd163, %rd9;
	@%p10 bra 	$L__BB0_13;
	mul.lo.s64 	%rd114, %rd10, %rd165;
	add.s64 	%rd115, %rd114, %rd166;
	mul.lo.s64 	%rd116, %rd115, %rd12;
	add.s64 	%rd48, %rd11, %rd116;
	setp.eq.s64 	%p11, %rd12, 1;
	@%p11 bra 	$L__BB0_22;
	setp.eq.s64 	%p12, %rd12, 2;
	@%p12 bra 	$L__BB0_21;
	setp.ne.s64 	%p13, %rd12, 4;
	@%p13 bra 	$L__BB0_23;
	ld.global.u32 	%rd169, [%rd48];
	bra.uni 	$L__BB0_24;
$L__BB0_22:
	ld.global.u8 	%rd169, [%rd48];
	bra.uni 	$L__BB0_24;
$L__BB0_21:
	ld.global.u16 	%rd169, [%rd48];
	bra.uni 	$L__BB0_24;
$L__BB0_23:
	ld.global.u64 	%rd169, [%rd48];
$L__BB0_24:
	add.s64 	%rd117, %rd164, %rd169;
	mul.lo.s64 	%rd118, %rd13, %rd165;
	add.s64 	%rd119, %rd117, %rd118;
	add.s64 	%rd120, %rd119, -7046029254386353131;
	and.b64  	%rd121, %rd120, 4294967295;
	mul.lo.s64 	%rd122, %rd121, 3266489916;
	add.s64 	%rd123, %rd122, %rd120;
	and.b64  	%rd124, %rd123, 4294967295;
	shr.u64 	%rd125, %rd123, 32;
	mul.lo.s64 	%rd126, %rd124, %rd125;
	add.s64 	%rd127, %rd123, %rd170;
	add.s64 	%rd170, %rd127, %rd126;
	add.s64 	%rd155, %rd155, %rd6;
	setp.lt.u64 	%p14, %rd155, %rd8;
	@%p14 bra 	$L__BB0_12;
	bra.uni 	$L__BB0_25;
$L__BB0_3:
	mov.u64 	%rd170, 0;
	setp.eq.s64 	%p4, %rd12, 1;
	@%p4 bra 	$L__BB0_10;
	bra.uni 	$L__BB0_4;
$L__BB0_10:
	mul.lo.s64 	%rd88, %rd10, %rd155;
	add.s64 	%rd89, %rd11, %rd88;
	ld.global.u8 	%rd90, [%rd89];
	mul.lo.s64 	%rd91, %rd13, %rd155;
	add.s64 	%rd92, %rd90, %rd91;
	add.s64 	%rd93, %rd92, -7046029254386353131;
	and.b64  	%rd94, %rd93, 4294967295;
	mul.lo.s64 	%rd95, %rd94, 3266489916;
	add.s64 	%rd96, %rd95, %rd93;
	and.b64  	%rd97, %rd96, 4294967295;
	shr.u64 	%rd98, %rd96, 32;
	mul.lo.s64 	%rd99, %rd97, %rd98;
	add.s64 	%rd100, %rd96, %rd170;
	add.s64 	%rd170, %rd100, %rd99;
	add.s64 	%rd155, %rd155, %rd6;
	setp.lt.u64 	%p8, %rd155, %rd8;
	@%p8 bra 	$L__BB0_10;
	bra.uni 	$L__BB0_25;
$L__BB0_4:
	mul.lo.s64 	%rd75, %rd10, %rd155;
	mul.lo.s64 	%rd76, %rd75, %rd12;
	add.s64 	%rd16, %rd11, %rd76;
	setp.eq.s64 	%p5, %rd12, 4;
	@%p5 bra 	$L__BB0_7;
	setp.ne.s64 	%p6, %rd12, 2;
	@%p6 bra 	$L__BB0_8;
	ld.global.u16 	%rd157, [%rd16];
	bra.uni 	$L__BB0_9;
$L__BB0_7:
	ld.global.u32 	%rd157, [%rd16];
	bra.uni 	$L__BB0_9;
$L__BB0_8:
	ld.global.u64 	%rd157, [%rd16];
$L__BB0_9:
	mul.lo.s64 	%rd77, %rd13, %rd155;
	add.s64 	%rd78, %rd157, %rd77;
	add.s64 	%rd79, %rd78, -7046029254386353131;
	and.b64  	%rd80, %rd79, 4294967295;
	mul.lo.s64 	%rd81, %rd80, 3266489916;
	add.s64 	%rd82, %rd81, %rd79;
	and.b64  	%rd83, %rd82, 4294967295;
	shr.u64 	%rd84, %rd82, 32;
	mul.lo.s64 	%rd85, %rd83, %rd84;
	add.s64 	%rd86, %rd82, %rd170;
	add.s64 	%rd170, %rd86, %rd85;
	add.s64 	%rd155, %rd155, %rd6;
	setp.lt.u64 	%p7, %rd155, %rd8;
	@%p7 bra 	$L__BB0_4;
$L__BB0_25:
	// begin inline asm
	mov.b64 {%r10,%r11}, %rd170;
	// end inline asm
	mov.u32 	%r30, 31;
	mov.u32 	%r31, 16;
	mov.u32 	%r32, -1;
	shfl.sync.bfly.b32 	%r13|%p15, %r11, %r31, %r30, %r32;
	shfl.sync.bfly.b32 	%r12|%p16, %r10, %r31, %r30, %r32;
	// begin inline asm
	mov.b64 %rd129, {%r12,%r13};
	// end inline asm
	add.s64 	%rd130, %rd129, %rd170;
	// begin inline asm
	mov.b64 {%r14,%r15}, %rd130;
	// end inline asm
	mov.u32 	%r33, 8;
	shfl.sync.bfly.b32 	%r17|%p17, %r15, %r33, %r30, %r32;
	shfl.sync.bfly.b32 	%r16|%p18, %r14, %r33, %r30, %r32;
	// begin inline asm
	mov.b64 %rd131, {%r16,%r17};
	// end inline asm
	add.s64 	%rd132, %rd131, %rd130;
	// begin inline asm
	mov.b64 {%r18,%r19}, %rd132;
	// end inline asm
	mov.u32 	%r34, 4;
	shfl.sync.bfly.b32 	%r21|%p19, %r19, %r34, %r30, %r32;
	shfl.sync.bfly.b32 	%r20|%p20, %r18, %r34, %r30, %r32;
	// begin inline asm
	mov.b64 %rd133, {%r20,%r21};
	// end inline asm
	add.s64 	%rd134, %rd133, %rd132;
	// begin inline asm
	mov.b64 {%r22,%r23}, %rd134;
	// end inline asm
	mov.u32 	%r35, 2;
	shfl.sync.bfly.b32 	%r25|%p21, %r23, %r35, %r30, %r32;
	shfl.sync.bfly.b32 	%r24|%p22, %r22, %r35, %r30, %r32;
	// begin inline asm
	mov.b64 %rd135, {%r24,%r25};
	// end inline asm
	add.s64 	%rd136, %rd135, %rd134;
	// begin inline asm
	mov.b64 {%r26,%r27}, %rd136;
	// end inline asm
	mov.u32 	%r36, 1;
	shfl.sync.bfly.b32 	%r29|%p23, %r27, %r36, %r30, %r32;
	shfl.sync.bfly.b32 	%r28|%p24, %r26, %r36, %r30, %r32;
	// begin inline asm
	mov.b64 %rd137, {%r28,%r29};
	// end inline asm
	and.b32  	%r37, %r1, 31;
	setp.ne.s32 	%p25, %r37, 0;
	@%p25 bra 	$L__BB0_28;
	cvta.to.global.u64 	%rd138, %rd60;
	ld.param.u64 	%rd139, [%rd4+8];
	shl.b64 	%rd140, %rd139, 4;
	and.b64  	%rd141, %rd140, 1048560;
	add.s64 	%rd59, %rd138, %rd141;
	add.s64 	%rd142, %rd137, %rd136;
	atom.global.add.u64 	%rd143, [%rd59], %rd142;
	membar.gl;
	add.s64 	%rd144, %rd59, 8;
	atom.global.add.u64 	%rd145, [%rd144], 1;
	add.s64 	%rd146, %rd145, 1;
	shr.u64 	%rd147, %rd6, 5;
	setp.lt.u64 	%p26, %rd146, %rd147;
	@%p26 bra 	$L__BB0_28;
	membar.gl;
	ld.param.u64 	%rd148, [%rd4+8];
	mov.u64 	%rd149, 0;
	atom.global.add.u64 	%rd150, [%rd59], 0;
	cvta.to.global.u64 	%rd151, %rd61;
	shl.b64 	%rd152, %rd148, 4;
	and.b64  	%rd153, %rd152, 1048560;
	add.s64 	%rd154, %rd151, %rd153;
	st.volatile.global.u64 	[%rd154], %rd150;
	st.global.u64 	[%rd59], %rd149;
	st.global.u64 	[%rd59+8], %rd149;
	membar.sys;
	st.volatile.global.u64 	[%rd154+8], %rd148;
$L__BB0_28:
	ret;
}
	// .globl	gdb_torch_many_fingerprints
.visible .entry gdb_torch_many_fingerprints(
	.param .align 8 .b8 gdb_torch_many_fingerprints_param_0[16],
	.param .align 8 .b8 gdb_torch_many_fingerprints_param_1[3960]
)
{
	.reg .pred 	%p<27>;
	.reg .b32 	%r<38>;
	.reg .b64 	%rd<171>;
	mov.b64 	%rd62, gdb_torch_many_fingerprints_param_1;
	ld.param.u64 	%rd61, [gdb_torch_many_fingerprints_param_0+8];
	ld.param.u64 	%rd60, [gdb_torch_many_fingerprints_param_0];
	mov.u32 	%r2, %ctaid.y;
	cvt.u64.u32 	%rd2, %r2;
	mov.u32 	%r3, %ctaid.x;
	cvt.u64.u32 	%rd3, %r3;
	mul.wide.u32 	%rd63, %r2, 360;
	add.s64 	%rd64, %rd62, %rd63;
	add.s64 	%rd4, %rd64, 344;
	ld.param.u64 	%rd5, [%rd64+344];
	setp.le.u64 	%p1, %rd5, %rd3;
	@%p1 bra 	$L__BB1_28;
	mov.u32 	%r4, %ntid.x;
	cvt.u64.u32 	%rd66, %r4;
	mul.lo.s64 	%rd6, %rd5, %rd66;
	mul.lo.s64 	%rd67, %rd3, %rd66;
	mov.u32 	%r1, %tid.x;
	cvt.u64.u32 	%rd68, %r1;
	add.s64 	%rd155, %rd67, %rd68;
	ld.param.u64 	%rd8, [%rd4+-328];
	mov.u64 	%rd170, 0;
	setp.ge.u64 	%p2, %rd155, %rd8;
	@%p2 bra 	$L__BB1_25;
	ld.param.u64 	%rd9, [%rd4+-320];
	setp.gt.u64 	%p3, %rd9, 1;
	mul.lo.s64 	%rd69, %rd2, 360;
	add.s64 	%rd70, %rd62, %rd69;
	mul.lo.s64 	%rd71, %rd9, 24;
	add.s64 	%rd72, %rd70, %rd71;
	ld.param.u64 	%rd10, [%rd72+16];
	ld.param.u64 	%rd73, [%rd4+-344];
	cvta.to.global.u64 	%rd11, %rd73;
	ld.param.u64 	%rd12, [%rd4+-336];
	ld.param.u64 	%rd13, [%rd72+24];
	@%p3 bra 	$L__BB1_11;
	bra.uni 	$L__BB1_3;
$L__BB1_11:
	add.s64 	%rd27, %rd70, 48;
	mov.u64 	%rd101, 0;
	mov.u64 	%rd170, %rd101;
$L__BB1_12:
	mov.u64 	%rd163, 1;
	mov.u64 	%rd162, %rd27;
	mov.u64 	%rd164, %rd101;
	mov.u64 	%rd165, %rd155;
	mov.u64 	%rd166, %rd101;
$L__BB1_13:
	.pragma "nounroll";
	ld.param.u64 	%rd37, [%rd162+-16];
	or.b64  	%rd107, %rd165, %rd37;
	and.b64  	%rd108, %rd107, -4294967296;
	setp.eq.s64 	%p9, %rd108, 0;
	@%p9 bra 	$L__BB1_15;
	div.u64 	%rd38, %rd165, %rd37;
	mul.lo.s64 	%rd109, %rd38, %rd37;
	sub.s64 	%rd168, %rd165, %rd109;
	mov.u64 	%rd165, %rd38;
	bra.uni 	$L__BB1_16;
$L__BB1_15:
	cvt.u32.u64 	%r5, %rd37;
	cvt.u32.u64 	%r6, %rd165;
	div.u32 	%r7, %r6, %r5;
	mul.lo.s32 	%r8, %r7, %r5;
	sub.s32 	%r9, %r6, %r8;
	cvt.u64.u32 	%rd165, %r7;
	cvt.u64.u32 	%rd168, %r9;
$L__BB1_16:
	ld.param.u64 	%rd110, [%rd162+-8];
	mul.lo.s64 	%rd111, %rd110, %rd168;
	add.s64 	%rd166, %rd111, %rd166;
	ld.param.u64 	%rd112, [%rd162];
	mul.lo.s64 	%rd113, %rd112, %rd168;
	add.s64 	%rd164, %rd113, %rd164;
	add.s64 	%rd162, %rd162, 24;
	add.s64 	%rd163, %rd163, 1;
	setp.lt.u64 	%p10, %rd163, %rd9;
	@%p10 bra 	$L__BB1_13;
	mul.lo.s64 	%rd114, %rd10, %rd165;
	add.s64 	%rd115, %rd114, %rd166;
	mul.lo.s64 	%rd116, %rd115, %rd12;
	add.s64 	%rd48, %rd11, %rd116;
	setp.eq.s64 	%p11, %rd12, 1;
	@%p11 bra 	$L__BB1_22;
	setp.eq.s64 	%p12, %rd12, 2;
	@%p12 bra 	$L__BB1_21;
	setp.ne.s64 	%p13, %rd12, 4;
	@%p13 bra 	$L__BB1_23;
	ld.global.u32 	%rd169, [%rd48];
	bra.uni 	$L__BB1_24;
$L__BB1_22:
	ld.global.u8 	%rd169, [%rd48];
	bra.uni 	$L__BB1_24;
$L__BB1_21:
	ld.global.u16 	%rd169, [%rd48];
	bra.uni 	$L__BB1_24;
$L__BB1_23:
	ld.global.u64 	%rd169, [%rd48];
$L__BB1_24:
	add.s64 	%rd117, %rd164, %rd169;
	mul.lo.s64 	%rd118, %rd13, %rd165;
	add.s64 	%rd119, %rd117, %rd118;
	add.s64 	%rd120, %rd119, -7046029254386353131;
	and.b64  	%rd121, %rd120, 4294967295;
	mul.lo.s64 	%rd122, %rd121, 3266489916;
	add.s64 	%rd123, %rd122, %rd120;
	and.b64  	%rd124, %rd123, 4294967295;
	shr.u64 	%rd125, %rd123, 32;
	mul.lo.s64 	%rd126, %rd124, %rd125;
	add.s64 	%rd127, %rd123, %rd170;
	add.s64 	%rd170, %rd127, %rd126;
	add.s64 	%rd155, %rd155, %rd6;
	setp.lt.u64 	%p14, %rd155, %rd8;
	@%p14 bra 	$L__BB1_12;
	bra.uni 	$L__BB1_25;
$L__BB1_3:
	mov.u64 	%rd170, 0;
	setp.eq.s64 	%p4, %rd12, 1;
	@%p4 bra 	$L__BB1_10;
	bra.uni 	$L__BB1_4;
$L__BB1_10:
	mul.lo.s64 	%rd88, %rd10, %rd155;
	add.s64 	%rd89, %rd11, %rd88;
	ld.global.u8 	%rd90, [%rd89];
	mul.lo.s64 	%rd91, %rd13, %rd155;
	add.s64 	%rd92, %rd90, %rd91;
	add.s64 	%rd93, %rd92, -7046029254386353131;
	and.b64  	%rd94, %rd93, 4294967295;
	mul.lo.s64 	%rd95, %rd94, 3266489916;
	add.s64 	%rd96, %rd95, %rd93;
	and.b64  	%rd97, %rd96, 4294967295;
	shr.u64 	%rd98, %rd96, 32;
	mul.lo.s64 	%rd99, %rd97, %rd98;
	add.s64 	%rd100, %rd96, %rd170;
	add.s64 	%rd170, %rd100, %rd99;
	add.s64 	%rd155, %rd155, %rd6;
	setp.lt.u64 	%p8, %rd155, %rd8;
	@%p8 bra 	$L__BB1_10;
	bra.uni 	$L__BB1_25;
$L__BB1_4:
	mul.lo.s64 	%rd75, %rd10, %rd155;
	mul.lo.s64 	%rd76, %rd75, %rd12;
	add.s64 	%rd16, %rd11, %rd76;
	setp.eq.s64 	%p5, %rd12, 4;
	@%p5 bra 	$L__BB1_7;
	setp.ne.s64 	%p6, %rd12, 2;
	@%p6 bra 	$L__BB1_8;
	ld.global.u16 	%rd157, [%rd16];
	bra.uni 	$L__BB1_9;
$L__BB1_7:
	ld.global.u32 	%rd157, [%rd16];
	bra.uni 	$L__BB1_9;
$L__BB1_8:
	ld.global.u64 	%rd157, [%rd16];
$L__BB1_9:
	mul.lo.s64 	%rd77, %rd13, %rd155;
	add.s64 	%rd78, %rd157, %rd77;
	add.s64 	%rd79, %rd78, -7046029254386353131;
	and.b64  	%rd80, %rd79, 4294967295;
	mul.lo.s64 	%rd81, %rd80, 3266489916;
	add.s64 	%rd82, %rd81, %rd79;
	and.b64  	%rd83, %rd82, 4294967295;
	shr.u64 	%rd84, %rd82, 32;
	mul.lo.s64 	%rd85, %rd83, %rd84;
	add.s64 	%rd86, %rd82, %rd170;
	add.s64 	%rd170, %rd86, %rd85;
	add.s64 	%rd155, %rd155, %rd6;
	setp.lt.u64 	%p7, %rd155, %rd8;
	@%p7 bra 	$L__BB1_4;
$L__BB1_25:
	// begin inline asm
	mov.b64 {%r10,%r11}, %rd170;
	// end inline asm
	mov.u32 	%r30, 31;
	mov.u32 	%r31, 16;
	mov.u32 	%r32, -1;
	shfl.sync.bfly.b32 	%r13|%p15, %r11, %r31, %r30, %r32;
	shfl.sync.bfly.b32 	%r12|%p16, %r10, %r31, %r30, %r32;
	// begin inline asm
	mov.b64 %rd129, {%r12,%r13};
	// end inline asm
	add.s64 	%rd130, %rd129, %rd170;
	// begin inline asm
	mov.b64 {%r14,%r15}, %rd130;
	// end inline asm
	mov.u32 	%r33, 8;
	shfl.sync.bfly.b32 	%r17|%p17, %r15, %r33, %r30, %r32;
	shfl.sync.bfly.b32 	%r16|%p18, %r14, %r33, %r30, %r32;
	// begin inline asm
	mov.b64 %rd131, {%r16,%r17};
	// end inline asm
	add.s64 	%rd132, %rd131, %rd130;
	// begin inline asm
	mov.b64 {%r18,%r19}, %rd132;
	// end inline asm
	mov.u32 	%r34, 4;
	shfl.sync.bfly.b32 	%r21|%p19, %r19, %r34, %r30, %r32;
	shfl.sync.bfly.b32 	%r20|%p20, %r18, %r34, %r30, %r32;
	// begin inline asm
	mov.b64 %rd133, {%r20,%r21};
	// end inline asm
	add.s64 	%rd134, %rd133, %rd132;
	// begin inline asm
	mov.b64 {%r22,%r23}, %rd134;
	// end inline asm
	mov.u32 	%r35, 2;
	shfl.sync.bfly.b32 	%r25|%p21, %r23, %r35, %r30, %r32;
	shfl.sync.bfly.b32 	%r24|%p22, %r22, %r35, %r30, %r32;
	// begin inline asm
	mov.b64 %rd135, {%r24,%r25};
	// end inline asm
	add.s64 	%rd136, %rd135, %rd134;
	// begin inline asm
	mov.b64 {%r26,%r27}, %rd136;
	// end inline asm
	mov.u32 	%r36, 1;
	shfl.sync.bfly.b32 	%r29|%p23, %r27, %r36, %r30, %r32;
	shfl.sync.bfly.b32 	%r28|%p24, %r26, %r36, %r30, %r32;
	// begin inline asm
	mov.b64 %rd137, {%r28,%r29};
	// end inline asm
	and.b32  	%r37, %r1, 31;
	setp.ne.s32 	%p25, %r37, 0;
	@%p25 bra 	$L__BB1_28;
	cvta.to.global.u64 	%rd138, %rd60;
	ld.param.u64 	%rd139, [%rd4+8];
	shl.b64 	%rd140, %rd139, 4;
	and.b64  	%rd141, %rd140, 1048560;
	add.s64 	%rd59, %rd138, %rd141;
	add.s64 	%rd142, %rd137, %rd136;
	atom.global.add.u64 	%rd143, [%rd59], %rd142;
	membar.gl;
	add.s64 	%rd144, %rd59, 8;
	atom.global.add.u64 	%rd145, [%rd144], 1;
	add.s64 	%rd146, %rd145, 1;
	shr.u64 	%rd147, %rd6, 5;
	setp.lt.u64 	%p26, %rd146, %rd147;
	@%p26 bra 	$L__BB1_28;
	membar.gl;
	ld.param.u64 	%rd148, [%rd4+8];
	mov.u64 	%rd149, 0;
	atom.global.add.u64 	%rd150, [%rd59], 0;
	cvta.to.global.u64 	%rd151, %rd61;
	shl.b64 	%rd152, %rd148, 4;
	and.b64  	%rd153, %rd152, 1048560;
	add.s64 	%rd154, %rd151, %rd153;
	st.volatile.global.u64 	[%rd154], %rd150;
	st.global.u64 	[%rd59], %rd149;
	st.global.u64 	[%rd59+8], %rd149;
	membar.sys;
	st.volatile.global.u64 	[%rd154+8], %rd148;
$L__BB1_28:
	ret;
}
)ptx";

}  // namespace gdb_torch
