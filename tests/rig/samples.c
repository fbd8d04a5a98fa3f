/* Requests for the fault sweeps, and seeds for the fuzzers. Every operation needs one that succeeds. */
#include "rig/rig.h"

#define REALS "{'name':'w','dtype':'f32','shape':[2,4],'values':[-1,0.5,0.26,3,8,-7.5,0,100]}"
#define INPUT "{'name':'input','dtype':'f16','shape':[3],'values':[1,2,-3]}"
#define ENTRIES                                                                                   \
    "{'name':'input','params':[{'min_max':{'min':-1,'max':3}}],'meta':{'num_bits':8}},"           \
    "{'name':'w','type':'!quant.uniform<i8:f32:0, {0.5, 0.25}>'},"                                \
    "{'name':'bias','bias_of':{'input':'input','weight':'w'}},{'name':'pool','same_as':'input'}," \
    "{'name_regex':'relu[0-9]+$','type':'!quant.uniform<u8:f32, 0.1:3>'}"
#define TENSORS                                                                                           \
    "{'name':'input'},{'name':'w','dtype':'f32','shape':[2,4]},{'name':'bias'},{'name':'pool'},{'name':'" \
    "relu1'}"
#define MORE_ENTRIES \
    "{'name_regex':'^layers','scheme':{'storage':'i4','block_size':2}},{'name':'ids','skip':true}"

#define SUMMARY "{'name':'x','count':3,'zeros':1,'min':-2,'max':1,'keys':[260096,786432],'counts':[1,1]}"

// clang-format off
const rig_sample rig_history[] = {
    {"PutModel", "model=m", "{'entries':[" ENTRIES "],'tensors':[" TENSORS "]}", QD_OK},
    {"SetLabel", "model=m&label=prod", "{'version':1}", QD_OK},
    {"PutModel", "model=m&author=ada", "{'entries':[" ENTRIES "," MORE_ENTRIES "],'profile':'torch'}", QD_OK},
    {"Force", "model=m", "{'tensors':[{'name':'relu1','scale':2,'zero_point':1}]}", QD_OK},
    {"PutModel", "model=empty", "{}", QD_OK},
    {"Observe", "calibration=c&axis=-1&batch_id=first", "{'tensors':[" REALS "," INPUT "]}", QD_OK},
    {},
};

const rig_sample rig_samples[] = {
    {"Quantize", "", "{'tensors':[" REALS "],'params':{'scales':[0.5,2],'axis':0},'measure':true}", QD_OK},
    {"Quantize", "", "{'tensors':[" REALS "],'scheme':{'storage':'i4','block_size':2},'packed':true}", QD_OK},
    {"Quantize", "", "{'tensors':[" REALS "," INPUT "],'model':'m'}", QD_OK},
    {"Dequantize", "", "{'tensors':[{'name':'q','dtype':'i8','shape':[2],'values':[1,-2],"
                       "'params':{'storage':'i8','scales':[0.5,4],'zero_points':[1,0],'axis':0}}]}", QD_OK},
    {"Dequantize", "", "{'tensors':[{'name':'q','dtype':'u8','shape':[3],'data':'AAEC'}],"
                       "'type':'!quant.uniform<u8:f32, 0.5:1>'}", QD_OK},
    {"FakeQuantize", "", "{'tensors':[" REALS "],'type':'!quant.uniform<i4:f32:{1:2}, {{0.5, 2.0}}>'}", QD_OK},
    {"CheckType", "", "{'type':'!quant.uniform<i8:f32:1, {0.5:1, 0.25}>','shape':[3,2]}", QD_OK},
    {"CheckType", "", "{'params':{'scales':[0.5]}}", QD_OK},
    {"PutModel", "model=new", "{'entries':[" ENTRIES "],'tensors':[" TENSORS "]}", QD_OK},
    {"PutModel", "model=m", "{'entries':[" ENTRIES "]}", QD_OK},
    {"PutModel", "model=m", "{'entries':[{'name':'a','skip':true}]}", QD_FAILED_PRECONDITION},
    {"PutModel", "model=m", "{'entries':[{'name':'a'},{'name_regex':'(','skip':true}]}", QD_INVALID_ARGUMENT},
    {"GetModel", "model=m@prod", "", QD_OK},
    {"DeleteModel", "model=m&if_version=3", "", QD_OK},
    {"ListModels", "page_size=1", "", QD_OK},
    {"ListVersions", "model=m", "", QD_OK},
    {"SetLabel", "model=m&label=prod", "{'version':2}", QD_OK},
    {"DeleteLabel", "model=m&label=prod", "", QD_OK},
    {"Resolve", "model=m", "{'names':['w','bias','pool:0','relu1','layers.0','ids','x'],'allow_missing':true}", QD_OK},
    {"Resolve", "model=m", "{'names':['inpt']}", QD_NOT_FOUND},
    {"Force", "model=m", "{'tensors':[{'name':'input','scale':0.5,'zero_point':-1}]}", QD_OK},
    {"Unforce", "model=m", "{'names':['relu1']}", QD_OK},
    {"Diff", "model=m&against=@prod", "", QD_OK},
    {"CheckModel", "model=m", "{'tensors':[" TENSORS ",{'name':'x'}],'target':'tflite'}", QD_OK},
    {"Export", "model=m@1&format=quantization-info&encoding=text", "", QD_OK},
    {"Export", "model=m@1&format=tflite", "", QD_OK},
    {"Export", "model=m@1&format=mlir", "", QD_OK},
    {"Export", "model=m&format=quantization-info", "", QD_FAILED_PRECONDITION},
    {"Observe", "calibration=c&axis=-1&batch_id=second", "{'tensors':[" REALS "," INPUT "]}", QD_OK},
    {"Observe", "calibration=c&axis=-1&batch_id=first", "{'tensors':[" INPUT "]}", QD_FAILED_PRECONDITION},
    {"Merge", "calibration=new", "{'tensors':[" SUMMARY "," SUMMARY "]}", QD_OK},
    {"GetCalibration", "calibration=c", "", QD_OK},
    {"GetCalibration", "calibration=c&names=x", "", QD_NOT_FOUND},
    {"Solve", "calibration=c", "{'scheme':{'method':'percentile'},'names':['input'],'model':'m'}", QD_OK},
    {"Solve", "calibration=c", "{'scheme':{'storage':'f8E5M2','axis':-1},'model':'new'}", QD_OK},
    {"Solve", "calibration=c", "{'scheme':{'axis':0}}", QD_FAILED_PRECONDITION},
    {"GetReport", "calibration=c&scheme.axis=0", "", QD_OK},
    {"ListCalibrations", "page_size=1", "", QD_OK},
    {"DeleteCalibration", "calibration=c", "", QD_OK},
    {"GetInfo", "", "", QD_OK},
    {},
};
// clang-format on
